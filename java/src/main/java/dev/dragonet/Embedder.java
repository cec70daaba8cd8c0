package dev.dragonet;

import java.io.File;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;

/**
 * Turns texts into vectors, for search. Calls from several threads take turns.
 *
 * <pre>{@code
 * try (Embedder embedder = Embedder.load(new File("search.dgn"))) {
 *   float[][] vectors = embedder.embed(Arrays.asList("a text", "another"));
 * }
 * }</pre>
 */
public final class Embedder implements AutoCloseable {
  private final Handle handle;
  private final int width;
  private final int maxTokens;

  /** Creates an embedder from a loaded program, which may be closed afterwards. */
  public Embedder(Program program) {
    handle = program.handle.call(pointer
        -> new Handle(this, "embedder", Native.newEmbedder(pointer), Native::freeEmbedder, program.handle.memory()));
    long[] info = handle.call(Native::embedderInfo);
    width = (int) Math.min(info[0], Integer.MAX_VALUE);
    maxTokens = (int) info[1];
  }

  /** Loads an embedder from a .dgn file. */
  public static Embedder load(File file) {
    return load(file, new LoadOptions());
  }

  /** Loads an embedder from a .dgn file, with options. */
  public static Embedder load(File file, LoadOptions options) {
    try (Program program = Program.load(file, options)) {
      return new Embedder(program);
    }
  }

  /** Returns the target that runs, as {@link Program#getTarget} does. */
  public String getTarget() {
    return handle.call(own -> new TargetChoice(Native.embedderProgram(own))).target;
  }

  /** Returns the targets that were skipped, as {@link Program#getSkipped} does. */
  public Map<String, String> getSkipped() {
    return handle.call(own -> new TargetChoice(Native.embedderProgram(own))).skipped;
  }

  /** Returns the length of a vector. */
  public int getWidth() {
    return width;
  }

  /** Returns the number of tokens to which a longer text is truncated. */
  public int getMaxTokens() {
    return maxTokens;
  }

  /** Returns a text's vector, using the checkpoint's default prompt if it has one. */
  public float[] embed(String text) {
    return embed(Collections.singletonList(text))[0];
  }

  /** Returns a vector for each text, using the checkpoint's default prompt if it has one. */
  public float[][] embed(List<String> texts) {
    return embed(texts, null, null);
  }

  /** Returns a vector for each text, after one of the checkpoint's prompts, such as "query" or "document". */
  public float[][] embed(List<String> texts, String promptName) {
    return embed(texts, Native.cString(promptName), null);
  }

  /** Returns a vector for each text, after a prompt of your own. */
  public float[][] embedWithPrompt(List<String> texts, String prompt) {
    return embed(texts, null, Native.cString(prompt));
  }

  private float[][] embed(List<String> texts, byte[] promptName, byte[] prompt) {
    byte[][] bytes = texts.stream().map(text -> text.getBytes(StandardCharsets.UTF_8)).toArray(byte[][] ::new);
    DragonetException.require(
        (long) bytes.length * width < Integer.MAX_VALUE, "the vectors do not fit an array; embed fewer texts at once");
    float[] numbers = new float[bytes.length * width];
    handle.run(embedder -> Native.embed(embedder, bytes, promptName, prompt, numbers));
    float[][] vectors = new float[bytes.length][];
    Arrays.setAll(vectors, row -> Arrays.copyOfRange(numbers, row * width, (row + 1) * width));
    return vectors;
  }

  /** Frees the embedder once any running call has ended. */
  @Override
  public void close() {
    handle.close();
  }
}
