package dev.dragonet;

import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;

/** A dense, row-major array over a direct buffer, which programs read and write with no copy. */
public final class Tensor {
  private static final int MOST_AXES = 8;

  private final DType dtype;
  private final long[] shape;
  final ByteBuffer memory;

  private Tensor(ByteBuffer memory, DType dtype, long[] shape) {
    this.memory = memory;
    this.dtype = dtype;
    this.shape = shape;
  }

  /** Allocates a tensor of zeros. */
  public static Tensor allocate(DType dtype, long... shape) {
    return wrap(newBuffer(bytes(dtype, shape)), dtype, shape);
  }

  /** Shares the bytes of a direct buffer from its position on. Its order must be ByteOrder.nativeOrder(). */
  public static Tensor wrap(ByteBuffer buffer, DType dtype, long... shape) {
    long[] own = shape.clone();
    long bytes = bytes(dtype, own);
    DragonetException.require(buffer.isDirect(), "a tensor needs a direct buffer; use ByteBuffer.allocateDirect");
    DragonetException.require(dtype.getBytes() == 1 || buffer.order() == ByteOrder.nativeOrder(),
        "the buffer is big-endian, as a new one is; call order(ByteOrder.nativeOrder()) before you fill it");
    if (buffer.remaining() < bytes) {
      throw DragonetException.invalid(describe(dtype, own) + " takes " + bytes + " bytes, but the buffer has "
          + buffer.remaining() + " left; if you have just filled it, rewind it");
    }
    ByteBuffer part = buffer.slice();
    // Older Androids have this method only in Buffer.
    ((Buffer) part).limit((int) bytes);
    return new Tensor(part.slice().order(ByteOrder.nativeOrder()), dtype, own);
  }

  /** Copies values into a FLOAT32 tensor. With no shape it is a scalar. */
  public static Tensor of(float[] values, long... shape) {
    Tensor tensor = holding(values.length, DType.FLOAT32, shape);
    tensor.getBuffer().asFloatBuffer().put(values);
    return tensor;
  }

  /** Copies values into an INT32 tensor. With no shape it is a scalar. */
  public static Tensor of(int[] values, long... shape) {
    Tensor tensor = holding(values.length, DType.INT32, shape);
    tensor.getBuffer().asIntBuffer().put(values);
    return tensor;
  }

  /** Copies values into an INT64 tensor. With no shape it is a scalar. */
  public static Tensor of(long[] values, long... shape) {
    Tensor tensor = holding(values.length, DType.INT64, shape);
    tensor.getBuffer().asLongBuffer().put(values);
    return tensor;
  }

  /** Returns the type of the elements. */
  public DType getDtype() {
    return dtype;
  }

  /** Returns a copy of the shape. */
  public long[] getShape() {
    return shape.clone();
  }

  /** Returns the number of elements. */
  public int getElementCount() {
    return memory.capacity() / dtype.getBytes();
  }

  /** Returns a new view of the tensor's bytes, in native byte order. */
  public ByteBuffer getBuffer() {
    return memory.duplicate().order(ByteOrder.nativeOrder());
  }

  /** Returns a copy of the values, from any floating-point dtype. */
  public float[] toFloatArray() {
    DragonetException.require(dtype.isFloatingPoint(), "the tensor holds integers or bools; use toLongArray");
    ByteBuffer bytes = getBuffer();
    float[] values = new float[getElementCount()];
    if (dtype == DType.FLOAT32) {
      bytes.asFloatBuffer().get(values);
      return values;
    }
    for (int i = 0; i < values.length; i++) {
      values[i] = dtype == DType.FLOAT64 ? (float) bytes.getDouble() : widen(bytes.getShort());
    }
    return values;
  }

  /** Returns a copy of the values, from any integer dtype or BOOL. */
  public long[] toLongArray() {
    DragonetException.require(!dtype.isFloatingPoint(), "the tensor holds floats; use toFloatArray");
    ByteBuffer bytes = getBuffer();
    long[] values = new long[getElementCount()];
    for (int i = 0; i < values.length; i++) {
      values[i] = nextInteger(bytes);
    }
    return values;
  }

  @Override
  public String toString() {
    return describe(dtype, shape);
  }

  private long nextInteger(ByteBuffer bytes) {
    switch (dtype) {
      case INT64: return bytes.getLong();
      case INT32: return bytes.getInt();
      case INT16: return bytes.getShort();
      case UINT16: return bytes.getShort() & 0xffff;
      case INT8: return bytes.get();
      default: return bytes.get() & 0xff;
    }
  }

  private float widen(short bits) {
    if (dtype == DType.BFLOAT16) {
      return Float.intBitsToFloat(bits << 16);
    }
    // Moving fp16's fields into fp32's positions gives a value 2^112 too small, as their biases are 15 and 127.
    int moved = (bits & 0x8000) << 16 | (bits & 0x7fff) << 13;
    boolean isFinite = (bits & 0x7c00) != 0x7c00;
    return isFinite ? Float.intBitsToFloat(moved) * 0x1p112f : Float.intBitsToFloat(moved | 0x7f800000);
  }

  private static Tensor holding(int count, DType dtype, long[] shape) {
    long wanted = bytes(dtype, shape) / dtype.getBytes();
    if (count != wanted) {
      throw DragonetException.invalid(
          "the shape " + Arrays.toString(shape) + " takes " + wanted + " values, but " + count + " were given");
    }
    return allocate(dtype, shape);
  }

  private static long bytes(DType dtype, long[] shape) {
    double bytes = dtype.getBytes();
    for (long size : shape) {
      if (size < 0 || shape.length > MOST_AXES) {
        throw DragonetException.invalid(
            "the shape " + Arrays.toString(shape) + " must have a size for each of at most " + MOST_AXES + " axes");
      }
      bytes *= size;
    }
    return (long) bytes;
  }

  static ByteBuffer newBuffer(long bytes) {
    DragonetException.require(bytes <= Integer.MAX_VALUE, "a tensor is over the 2 GB that a Java buffer holds");
    return ByteBuffer.allocateDirect((int) bytes).order(ByteOrder.nativeOrder());
  }

  static String describe(DType dtype, long[] shape) {
    return dtype + Arrays.toString(shape);
  }

  /** Returns the dtype's number followed by the shape, as the JNI code takes them. */
  long[] layout() {
    long[] layout = new long[1 + shape.length];
    layout[0] = dtype.ordinal();
    System.arraycopy(shape, 0, layout, 1, shape.length);
    return layout;
  }

  static DType dtypeOf(long[] layout) {
    return DType.values()[(int) layout[0]];
  }

  static long[] shapeOf(long[] layout) {
    return Arrays.copyOfRange(layout, 1, layout.length);
  }
}
