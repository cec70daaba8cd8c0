package dev.dragonet;

/**
 * Options for one run. An option that is not set takes the choice made at load. The enums' order matches the C API's.
 */
public final class RunOptions {
  /** Says how fast the NPU's clocks run. The default is BURST. The request is withdrawn after 0.3 s without a run. */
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

  /** A run's priority relative to other users of the same accelerator. */
  public enum Priority { DEFAULT, LOW, NORMAL, NORMAL_HIGH, HIGH }

  /** Says how much of Qualcomm's log is shown. OFF at load also silences the message about a fallback. */
  public enum LogLevel { DEFAULT, OFF, ERROR, WARNING, INFO, VERBOSE }

  /** Says what {@link Session#getProfile} records. DETAILED adds each of an accelerator's operators. */
  public enum Profiling { DEFAULT, OFF, BASIC, DETAILED }

  final int[] codes = new int[4];
  String method;

  /** Sets the method to run. The default is the program's first. It has no effect at load. */
  public RunOptions method(String name) {
    method = name;
    return this;
  }

  /** Sets how fast the NPU's clocks run. */
  public RunOptions performance(Performance performance) {
    codes[0] = performance.ordinal();
    return this;
  }

  /** Sets the run's priority on the accelerator. */
  public RunOptions priority(Priority priority) {
    codes[1] = priority.ordinal();
    return this;
  }

  /** Sets how much of Qualcomm's log is shown. */
  public RunOptions logLevel(LogLevel level) {
    codes[2] = level.ordinal();
    return this;
  }

  /** Sets whether the run's steps are timed. */
  public RunOptions profiling(Profiling profiling) {
    codes[3] = profiling.ordinal();
    return this;
  }
}
