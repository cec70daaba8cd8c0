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

  /** The program may be closed afterwards. */
  public Embedder(Program program) {
    handle = program.handle.call(pointer
        -> new Handle(this, "embedder", Native.newEmbedder(pointer), Native::freeEmbedder, program.handle.memory()));
    long[] info = handle.call(Native::embedderInfo);
    width = (int) Math.min(info[0], Integer.MAX_VALUE);
    maxTokens = (int) info[1];
  }

  public static Embedder load(File file) {
    return load(file, new LoadOptions());
  }

  public static Embedder load(File file, LoadOptions options) {
    try (Program program = Program.load(file, options)) {
      return new Embedder(program);
    }
  }

  /** See {@link Program#getTarget}. */
  public String getTarget() {
    return handle.call(own -> new Choice(Native.embedderProgram(own))).target;
  }

  /** See {@link Program#getSkipped}. */
  public Map<String, String> getSkipped() {
    return handle.call(own -> new Choice(Native.embedderProgram(own))).skipped;
  }

  /** How many numbers a vector has. */
  public int getWidth() {
    return width;
  }

  /** A longer text is cut to so many tokens. */
  public int getMaxTokens() {
    return maxTokens;
  }

  /** With the checkpoint's default prompt, if it has one. */
  public float[] embed(String text) {
    return embed(Collections.singletonList(text))[0];
  }

  /** With the checkpoint's default prompt, if it has one. */
  public float[][] embed(List<String> texts) {
    return embed(texts, null, null);
  }

  /** Puts one of the checkpoint's prompts before each text, such as "query" or "document". */
  public float[][] embed(List<String> texts, String promptName) {
    return embed(texts, Native.cString(promptName), null);
  }

  /** Puts your own prompt before each text. */
  public float[][] embedWithPrompt(List<String> texts, String prompt) {
    return embed(texts, null, Native.cString(prompt));
  }

  private float[][] embed(List<String> texts, byte[] promptName, byte[] prompt) {
    byte[][] bytes = texts.stream().map(text -> text.getBytes(StandardCharsets.UTF_8)).toArray(byte[][] ::new);
    DragonetException.require(
        (long) bytes.length * width < Integer.MAX_VALUE, "the vectors do not fit an array; embed fewer texts at once");
    float[] numbers = new float[bytes.length * width];
    handle.call(embedder -> {
      Native.embed(embedder, bytes, promptName, prompt, numbers);
      return null;
    });
    float[][] vectors = new float[bytes.length][];
    Arrays.setAll(vectors, row -> Arrays.copyOfRange(numbers, row * width, (row + 1) * width));
    return vectors;
  }

  @Override
  public void close() {
    handle.close();
  }
}
