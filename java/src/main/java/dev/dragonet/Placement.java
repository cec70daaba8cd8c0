package dev.dragonet;

import java.util.Iterator;

/** Says where one operator runs, and which module and source line it came from. */
public final class Placement {
  private final String op;
  private final Backend backend;
  private final String module;
  private final String source;
  private final String reason;
  private final String precision;
  private final String method;

  Placement(Iterator<String> fields) {
    op = fields.next();
    backend = Backend.withId(fields.next());
    module = fields.next();
    source = fields.next();
    reason = fields.next();
    precision = fields.next();
    method = fields.next();
  }

  /** Returns the name of the operator. */
  public String getOp() {
    return op;
  }

  /** Returns the backend that runs the operator. */
  public Backend getBackend() {
    return backend;
  }

  /** Returns the name of the PyTorch module that the operator came from. */
  public String getModule() {
    return module;
  }

  /** Returns the line of the model's source that the operator came from. */
  public String getSource() {
    return source;
  }

  /** Returns why the operator is not on the accelerator, or an empty string if it did not fall back. */
  public String getReason() {
    return reason;
  }

  /** Returns the precision that the operator computes in, such as "fp16". */
  public String getPrecision() {
    return precision;
  }

  /** Returns the name of the method that the operator belongs to. */
  public String getMethod() {
    return method;
  }

  @Override
  public String toString() {
    return op + " on the " + backend + (reason.isEmpty() ? "" : ": " + reason);
  }
}
