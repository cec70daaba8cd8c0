package dev.dragonet;

/** An input or output of a method. */
public final class TensorInfo {
  private final String name;
  private final long[] layout;

  TensorInfo(String name, long[] layout) {
    this.name = name;
    this.layout = layout;
  }

  /** Returns the name of the input or output. */
  public String getName() {
    return name;
  }

  /** Returns the type of the elements. */
  public DType getDtype() {
    return Tensor.dtypeOf(layout);
  }

  /** Returns the shape. An axis whose size varies is -1. */
  public long[] getShape() {
    return Tensor.shapeOf(layout);
  }

  /** Allocates a tensor of zeros with this dtype and shape, which must not vary. */
  public Tensor allocate() {
    return Tensor.allocate(getDtype(), getShape());
  }

  @Override
  public String toString() {
    return name + ": " + Tensor.describe(getDtype(), getShape());
  }
}
