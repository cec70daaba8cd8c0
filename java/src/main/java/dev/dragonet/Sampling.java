package dev.dragonet;

import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;

/**
 * How a reply's tokens are chosen. Each setting means what it does in `transformers`, and one that is left out is that
 * of the checkpoint's generation_config.json.
 */
public final class Sampling {
  final Map<String, Object> settings = new LinkedHashMap<>();
  private final Map<Integer, Double> biases = new LinkedHashMap<>();

  /** By default, until a stop token or the end of the context. */
  public Sampling maxNewTokens(int count) {
    DragonetException.require(count > 0, "maxNewTokens must be 1 or more, not " + count);
    return set("max_new_tokens", count);
  }

  /** Each of these ends the reply, and is left out of it. */
  public Sampling stop(String... texts) {
    return set("stop", Arrays.asList(texts.clone()));
  }

  /** A reply that finishes satisfies this JSON schema. */
  public Sampling jsonSchema(String json) {
    return set("json_schema", Objects.requireNonNull(json, "json"));
  }

  /** A reply that finishes matches this whole. It has the syntax of Python's {@code re}. */
  public Sampling regex(String pattern) {
    return set("regex", Objects.requireNonNull(pattern, "pattern"));
  }

  /** "auto", "none", "required" or a tool's name. The last two give one call, which follows its tool's schema. */
  public Sampling toolChoice(String choice) {
    return set("tool_choice", Objects.requireNonNull(choice, "choice"));
  }

  /** Whether a chat that is too long loses its oldest messages, and not its system message. By default it fails. */
  public Sampling dropOldest(boolean drops) {
    return set("when_full", drops ? "drop_oldest" : "error");
  }

  /** One of the LoRA adapters that the model was compiled with. By default, none. */
  public Sampling adapter(String name) {
    return set("adapter", Objects.requireNonNull(name, "name"));
  }

  /** At 0 it takes the likeliest token. */
  public Sampling temperature(double value) {
    return set("temperature", value);
  }

  /** 0 keeps all. */
  public Sampling topK(int count) {
    return set("top_k", count);
  }

  public Sampling topP(double share) {
    DragonetException.require(share > 0, "topP must be above 0, not " + share);
    return set("top_p", share);
  }

  /** Leaves out the tokens that are under this share of the likeliest. */
  public Sampling minP(double share) {
    return set("min_p", share);
  }

  public Sampling repetitionPenalty(double factor) {
    DragonetException.require(factor > 0, "repetitionPenalty must be above 0, not " + factor);
    return set("repetition_penalty", factor);
  }

  /** Adds to one token's logit. Negative infinity forbids the token. */
  public Sampling logitBias(int token, double bias) {
    // JSON has no infinity, and the runtime takes what is beyond a float for it.
    biases.put(token, Math.max(bias, -Double.MAX_VALUE));
    return set("logit_bias", biases);
  }

  /** By default, a new one for each reply. */
  public Sampling seed(long value) {
    return set("seed", value);
  }

  /**
   * Whether a pass through the model also tries guesses at the next tokens. By default, where that leaves every reply
   * as it is, and saves time.
   */
  public Sampling speculate(boolean isOn) {
    return set("speculate", isOn ? "on" : "off");
  }

  private Sampling set(String name, Object value) {
    settings.put(name, value);
    return this;
  }
}
