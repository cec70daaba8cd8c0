package dev.dragonet;

import java.io.File;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Objects;

/**
 * A loaded .dgn file, which threads may share. Its runs use a default session, on which they take turns.
 *
 * <pre>{@code
 * try (Program program = Program.load(new File("model.dgn"))) {
 *   float[] scores = program.run(Tensor.of(pixels, 1, 3, 224, 224)).get(0).toFloatArray();
 * }
 * }</pre>
 */
public final class Program implements AutoCloseable {
  final Handle handle;
  private final List<Method> methods;
  private final boolean emulated;
  private final Object lock = new Object();
  private Session session;

  private Program(byte[] path, ByteBuffer buffer, int fd, long offset, long bytes, LoadOptions options) {
    long pointer = Native.load(path, buffer, fd, offset, bytes, options.texts(), options.threads, options.verify,
        options.onlinePrepare, options.codes, options.maxMemory, options.maxLoopRounds, options.selfTest.ordinal());
    handle = new Handle(this, "program", pointer, Native::freeProgram, buffer);
    methods = handle.call(Program::methodsOf);
    emulated = handle.call(Native::isEmulated);
  }

  /** Loads a .dgn file with the default options. */
  public static Program load(File file) {
    return load(file, new LoadOptions());
  }

  /** Loads a .dgn file. It is read into memory, so a later change to the file cannot alter the results. */
  public static Program load(File file, LoadOptions options) {
    return new Program(Native.cString(file.getPath()), null, -1, 0, 0, options);
  }

  /** Loads a buffer's remaining bytes. A direct buffer is read in place, and must not be changed afterwards. */
  public static Program load(ByteBuffer buffer, LoadOptions options) {
    ByteBuffer own = buffer.slice();
    if (!own.isDirect()) {
      own = ByteBuffer.allocateDirect(own.capacity()).put(own);
    }
    return new Program(null, own, -1, 0, own.capacity(), options);
  }

  /** Loads part of an open file, or the rest of it if {@code bytes} is -1. The descriptor may be closed at once. */
  public static Program load(int fd, long offset, long bytes, LoadOptions options) {
    return new Program(null, null, fd, offset, bytes, options);
  }

  /** Returns the version of the native library. */
  public static String getRuntimeVersion() {
    return Native.text(Native.version());
  }

  /** Returns the target of the variant that runs, such as "SM8650". If a variant fails to run, the next takes over. */
  public String getTarget() {
    return handle.call(TargetChoice::new).target;
  }

  /** Returns whether Qualcomm's emulator stands in for the NPU or GPU, as it does on x86-64. */
  public boolean isEmulated() {
    return emulated;
  }

  /** Returns the targets that loading skipped or that have since failed to run, each with the reason. */
  public Map<String, String> getSkipped() {
    return handle.call(TargetChoice::new).skipped;
  }

  /** Returns the program's methods. A file compiled from one module has only "forward". */
  public List<Method> getMethods() {
    return methods;
  }

  /** Returns the method with this name, or the first if the name is null. */
  public Method getMethod(String name) {
    return Method.find(methods, name);
  }

  /** Returns whether a {@link LanguageModel} can be created from this program. */
  public boolean isLanguageModel() {
    return handle.call(Native::languageModelInfo)[0] > 0;
  }

  /** Returns where each operator runs. */
  public List<Placement> getPlacement() {
    List<Placement> records = new ArrayList<>();
    Iterator<String> fields = Arrays.asList(Native.texts(handle.call(Native::placement))).iterator();
    while (fields.hasNext()) {
      records.add(new Placement(fields));
    }
    return records;
  }

  /** Rotates, resizes, crops and normalises a frame as the file says, for the first input of the first method. */
  public Tensor prepare(Frame frame) {
    return prepare(frame, null);
  }

  /**
   * Prepares a frame into {@code reused}, if that has the right dtype and shape, as the last frame's tensor does.
   * Otherwise, or if {@code reused} is null, it allocates a tensor.
   */
  public Tensor prepare(Frame frame, Tensor reused) {
    return prepare(frame, reused, null, 0);
  }

  /** Prepares a frame for any input, by its number. A null method selects the first. */
  public Tensor prepare(Frame frame, Tensor reused, String method, int input) {
    int index = getMethod(method).index;
    Objects.requireNonNull(frame, "frame");
    return handle.call(program -> {
      long[] layout = Native.frameLayout(program, index, input, frame);
      boolean fits = reused != null && !reused.memory.isReadOnly() && Arrays.equals(reused.layout(), layout);
      Tensor tensor = fits ? reused : Tensor.allocate(Tensor.dtypeOf(layout), Tensor.shapeOf(layout));
      Native.prepareFrame(program, index, input, frame, tensor.memory);
      return tensor;
    });
  }

  /**
   * Converts boxes of x1, y1, x2, y2 from the input's pixel coordinates to the upright frame's. It reads no pixels, so
   * the frame's buffers may have been released.
   */
  public float[] mapBoxes(Frame frame, float[] boxes) {
    return mapBoxes(frame, boxes, Frame.Coordinates.UPRIGHT, null, 0);
  }

  /** Converts boxes for any input, by its number, to either kind of coordinates. A null method selects the first. */
  public float[] mapBoxes(Frame frame, float[] boxes, Frame.Coordinates coordinates, String method, int input) {
    DragonetException.require(boxes.length % 4 == 0, "each box must have 4 numbers: x1, y1, x2 and y2");
    int index = getMethod(method).index;
    Objects.requireNonNull(frame, "frame");
    float[] mapped = boxes.clone();
    return handle.call(program -> {
      Native.mapBoxes(program, index, input, frame, coordinates.ordinal(), mapped);
      return mapped;
    });
  }

  /** Creates a session with its own state and memory. The caller closes it. */
  public Session newSession() {
    return handle.call(program -> new Session(Native.newSession(program), methods, handle.memory()));
  }

  /** Calls {@link Session#run(Tensor...)} on the default session. */
  public List<Tensor> run(Tensor... inputs) {
    return defaultSession().run(inputs);
  }

  /** Calls {@link Session#run(List, RunOptions)} on the default session. */
  public List<Tensor> run(List<Tensor> inputs, RunOptions options) {
    return defaultSession().run(inputs, options);
  }

  /** Calls {@link Session#run(List, List, RunOptions)} on the default session. */
  public List<Tensor> run(List<Tensor> inputs, List<Tensor> outputs, RunOptions options) {
    return defaultSession().run(inputs, outputs, options);
  }

  /** Restores the default session to the state that the model had when it was compiled. */
  public void reset() {
    defaultSession().reset();
  }

  /** Frees the program and its default session. Other sessions and models made from it stay usable. */
  @Override
  public void close() {
    synchronized (lock) {
      handle.close();
      if (session != null) {
        session.close();
        session = null;
      }
    }
  }

  private Session defaultSession() {
    synchronized (lock) {
      if (session == null) {
        session = newSession();
      }
      return session;
    }
  }

  private static List<Method> methodsOf(long program) {
    List<Method> methods = new ArrayList<>();
    for (String name : Native.texts(Native.methods(program))) {
      methods.add(new Method(program, methods.size(), name));
    }
    return Collections.unmodifiableList(methods);
  }
}
