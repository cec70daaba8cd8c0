package dev.dragonet;

import java.util.LinkedHashMap;
import java.util.Map;
import java.util.function.Supplier;

/**
 * Times a program on made-up inputs, with the same code and defaults as `dragonet bench`.
 *
 * <pre>{@code
 * Map<String, Object> report = new Bench().runs(50).run(() -> Program.load(new File("model.dgn")));
 * }</pre>
 */
public final class Bench {
  private final Map<String, Object> options = new LinkedHashMap<>();

  /** Times this method. The default is the first, a speech model's encoder, or a language model's whole reply. */
  public Bench method(String name) {
    options.put("method", name);
    return this;
  }

  /** Times exactly this many runs after the first, whatever {@link #seconds} says. A language model's default is 3. */
  public Bench runs(int count) {
    return setPositive("runs", count);
  }

  /** Keeps running a method for this long, and at least 3 times. The default is 3 seconds. */
  public Bench seconds(double duration) {
    return setPositive("seconds", duration);
  }

  /** Sets the length of a language model's prompt. The default is 256 tokens, or half of a smaller context. */
  public Bench promptTokens(int count) {
    return setPositive("prompt_tokens", count);
  }

  /** Sets how many tokens a language model decodes after the first. The default is 64, or as many as fit. */
  public Bench newTokens(int count) {
    return setPositive("new_tokens", count);
  }

  /**
   * Loads a program by calling {@code load}, times it, and closes it. The result has the keys of `dragonet bench
   * --json`, and each value is a String, a Long, a Double, a Boolean, or a Map or a List of those.
   */
  public Map<String, Object> run(Supplier<Program> load) {
    long bench = Native.newBench(Json.bytes(options));
    try (Program program = load.get()) {
      return JsonReader.asMap(JsonReader.read(program.handle.call(pointer -> Native.runBench(bench, pointer))));
    } finally {
      Native.freeBench(bench);
    }
  }

  private Bench setPositive(String name, Number value) {
    DragonetException.require(value.doubleValue() > 0, name + " must be above 0, not " + value);
    options.put(name, value);
    return this;
  }
}
