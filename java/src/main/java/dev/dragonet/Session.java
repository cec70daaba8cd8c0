package dev.dragonet;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Iterator;
import java.util.List;

/** Holds the memory and state for a sequence of runs. Calls from threads take turns. It may outlive its program. */
public final class Session implements AutoCloseable {
  private final Handle handle;
  private final List<Method> methods;
  private final Object turn = new Object();

  Session(long pointer, List<Method> methods, Object memory) {
    handle = new Handle(this, "session", pointer, Native::freeSession, memory);
    this.methods = methods;
  }

  /** Runs the first method, and returns newly allocated outputs. */
  public List<Tensor> run(Tensor... inputs) {
    return run(Arrays.asList(inputs), new RunOptions());
  }

  /** Runs the method that the options name, and returns newly allocated outputs. */
  public List<Tensor> run(List<Tensor> inputs, RunOptions options) {
    Method method = Method.find(methods, options.method);
    return run(method, inputs, new ByteBuffer[method.getOutputs().size()], options);
  }

  /**
   * Runs into the memory of {@code outputs}, which is the fast way to run on every frame. Each output only needs enough
   * bytes, and must not overlap another or an input. The returned tensors share that memory, and have the actual
   * shapes.
   */
  public List<Tensor> run(List<Tensor> inputs, List<Tensor> outputs, RunOptions options) {
    ByteBuffer[] buffers = buffersOf(outputs);
    for (int i = 0; i < buffers.length; i++) {
      DragonetException.require(!buffers[i].isReadOnly(), "an output's buffer is read-only; give one that is not");
      DragonetException.require(!inputs.contains(outputs.get(i)) && outputs.indexOf(outputs.get(i)) == i,
          "an output is also an input or another output; give each its own tensor");
    }
    return run(Method.find(methods, options.method), inputs, buffers, options);
  }

  /** Restores the state that the model had when it was compiled. */
  public void reset() {
    handle.run(Native::reset);
  }

  /** Returns the steps of the last run, if it had the option {@link RunOptions#profiling}. */
  public List<ProfileStep> getProfile() {
    List<ProfileStep> steps = new ArrayList<>();
    synchronized (turn) {
      Iterator<String> fields = Arrays.asList(Native.texts(handle.call(Native::profile))).iterator();
      while (fields.hasNext()) {
        steps.add(new ProfileStep(fields));
      }
    }
    return steps;
  }

  /** Frees the session once any running call has ended. */
  @Override
  public void close() {
    handle.close();
  }

  private List<Tensor> run(Method method, List<Tensor> inputs, ByteBuffer[] outputs, RunOptions options) {
    List<Tensor> given = new ArrayList<>(inputs);
    long[][] inputLayouts = given.stream().map(Tensor::layout).toArray(long[][] ::new);
    long[][] layouts = new long[outputs.length][];
    synchronized (turn) {
      handle.run(session
          -> Native.run(session, method.index, buffersOf(given), inputLayouts, outputs, layouts, options.codes));
    }
    List<Tensor> results = new ArrayList<>();
    for (int i = 0; i < outputs.length; i++) {
      results.add(Tensor.wrap(outputs[i], Tensor.dtypeOf(layouts[i]), Tensor.shapeOf(layouts[i])));
    }
    return results;
  }

  private static ByteBuffer[] buffersOf(List<Tensor> tensors) {
    return tensors.stream().map(tensor -> tensor.memory).toArray(ByteBuffer[] ::new);
  }
}
