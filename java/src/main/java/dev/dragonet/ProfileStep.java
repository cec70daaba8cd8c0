package dev.dragonet;

import java.util.Iterator;

/** One step of a profiled run. */
public final class ProfileStep {
  private final String op;
  private final String module;
  private final Backend backend;
  private final long nanoseconds;

  ProfileStep(Iterator<String> fields) {
    op = fields.next();
    module = fields.next();
    backend = Backend.withId(fields.next());
    nanoseconds = Long.parseLong(fields.next());
  }

  /** Returns the name of the operator. */
  public String getOp() {
    return op;
  }

  /** Returns the name of the PyTorch module that the operator came from. */
  public String getModule() {
    return module;
  }

  /** Returns the backend that runs the operator. */
  public Backend getBackend() {
    return backend;
  }

  /** Returns how long the step took. */
  public long getNanoseconds() {
    return nanoseconds;
  }

  @Override
  public String toString() {
    return op + " on the " + backend + ": " + nanoseconds + " ns";
  }
}
