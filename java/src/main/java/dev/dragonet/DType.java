package dev.dragonet;

/** The type of a tensor's elements. The order matches the C API's. */
public enum DType {
  FLOAT32(4),
  FLOAT16(2),
  BFLOAT16(2),
  FLOAT64(8),
  BOOL(1),
  INT8(1),
  UINT8(1),
  INT16(2),
  INT32(4),
  INT64(8),
  UINT16(2);

  private final int bytes;

  DType(int bytes) {
    this.bytes = bytes;
  }

  /** Returns the size of one element in bytes. */
  public int getBytes() {
    return bytes;
  }

  /** Returns whether this is one of the four floating-point types. */
  public boolean isFloatingPoint() {
    return compareTo(FLOAT64) <= 0;
  }
}
