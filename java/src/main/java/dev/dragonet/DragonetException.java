package dev.dragonet;

/** Reports any failure. Its message names the cause and how to fix it. */
public final class DragonetException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** The kind of failure. The order matches the C API's statuses. */
  public enum Code {
    INVALID_ARGUMENT,
    INVALID_FILE,
    UNSUPPORTED,
    /** A library or device is missing here. */
    UNAVAILABLE,
    /** Qualcomm's library failed. */
    BACKEND_FAILED,
    OUT_OF_MEMORY,
    IO_ERROR,
    INTERNAL_ERROR
  }

  private final Code code;

  /** Creates an exception with a code and a message. */
  public DragonetException(Code code, String message) {
    super(message);
    this.code = code;
  }

  /** Returns the kind of failure. */
  public Code getCode() {
    return code;
  }

  static DragonetException invalid(String message) {
    return new DragonetException(Code.INVALID_ARGUMENT, message);
  }

  static void require(boolean holds, String message) {
    if (!holds) {
      throw invalid(message);
    }
  }
}
