package dev.dragonet;

/** For one run. What is not chosen here is as it was chosen at load. The enums are in the order of the C API's. */
public final class RunOptions {
  /** How fast the NPU's clocks run: by default, as in a BURST. The vote is withdrawn after 0.3 s without a run. */
  public enum Performance {
    DEFAULT,
    BURST,
    SUSTAINED,
    BALANCED,
    POWER_SAVER,
    HIGH_PERFORMANCE,
    LOW_BALANCED,
    HIGH_POWER_SAVER,
    LOW_POWER_SAVER,
    EXTREME_POWER_SAVER,
    /** Leaves the clocks to the system. */
    NO_VOTE
  }

  /** Against other users of the same accelerator. */
  public enum Priority { DEFAULT, LOW, NORMAL, NORMAL_HIGH, HIGH }

  /** How much of Qualcomm's log is shown. OFF, at load, also silences the line that tells of a fallback. */
  public enum LogLevel { DEFAULT, OFF, ERROR, WARNING, INFO, VERBOSE }

  /** What {@link Session#getProfile} will hold. DETAILED adds an accelerator's operators. */
  public enum Profiling { DEFAULT, OFF, BASIC, DETAILED }

  final int[] codes = new int[4];
  String method;

  /** By default, the program's first. It has no effect at load. */
  public RunOptions method(String name) {
    method = name;
    return this;
  }

  public RunOptions performance(Performance performance) {
    codes[0] = performance.ordinal();
    return this;
  }

  public RunOptions priority(Priority priority) {
    codes[1] = priority.ordinal();
    return this;
  }

  public RunOptions logLevel(LogLevel level) {
    codes[2] = level.ordinal();
    return this;
  }

  public RunOptions profiling(Profiling profiling) {
    codes[3] = profiling.ordinal();
    return this;
  }
}
