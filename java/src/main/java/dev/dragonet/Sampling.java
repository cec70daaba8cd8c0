package dev.dragonet;

import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;

/**
 * Says how a reply's tokens are chosen. Each setting means what it does in `transformers`. A setting that is left out
 * takes its value from the checkpoint's generation_config.json.
 */
public final class Sampling {
  final Map<String, Object> settings = new LinkedHashMap<>();
  private final Map<Integer, Double> biases = new LinkedHashMap<>();

  /** Limits the reply's length. By default it runs until a stop token or the end of the context. */
  public Sampling maxNewTokens(int count) {
    DragonetException.require(count > 0, "maxNewTokens must be 1 or more, not " + count);
    return set("max_new_tokens", count);
  }

  /** Sets strings that end the reply. The string that ends it is left out. */
  public Sampling stop(String... texts) {
    return set("stop", Arrays.asList(texts.clone()));
  }

  /** Constrains the reply, so that it satisfies this JSON schema if it finishes. */
  public Sampling jsonSchema(String json) {
    return set("json_schema", Objects.requireNonNull(json, "json"));
  }

  /** Constrains the reply, so that all of it matches this pattern if it finishes. The syntax is Python's. */
  public Sampling regex(String pattern) {
    return set("regex", Objects.requireNonNull(pattern, "pattern"));
  }

  /** Takes "auto", "none", "required" or a tool's name. The last two force one call, which follows its schema. */
  public Sampling toolChoice(String choice) {
    return set("tool_choice", Objects.requireNonNull(choice, "choice"));
  }

  /** Sets whether a chat that is too long drops its oldest messages, except the system's. By default it fails. */
  public Sampling dropOldest(boolean drops) {
    return set("when_full", drops ? "drop_oldest" : "error");
  }

  /** Selects one of the LoRA adapters that the model was compiled with. The default is none. */
  public Sampling adapter(String name) {
    return set("adapter", Objects.requireNonNull(name, "name"));
  }

  /** Sets the temperature. At 0 the likeliest token is always picked. */
  public Sampling temperature(double value) {
    return set("temperature", value);
  }

  /** Samples only from this many of the likeliest tokens. 0 keeps every token. */
  public Sampling topK(int count) {
    return set("top_k", count);
  }

  /** Samples only from the likeliest tokens whose probabilities add up to this. */
  public Sampling topP(double share) {
    DragonetException.require(share > 0, "topP must be above 0, not " + share);
    return set("top_p", share);
  }

  /** Leaves out tokens whose probability is under this fraction of the likeliest token's. */
  public Sampling minP(double share) {
    return set("min_p", share);
  }

  /** Sets the penalty for tokens that have already appeared. 1 means none. */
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

  /** Sets the random seed. By default each reply gets a new one. */
  public Sampling seed(long value) {
    return set("seed", value);
  }

  /** Turns speculative decoding on or off. By default it is on where it saves time and cannot change the reply. */
  public Sampling speculate(boolean isOn) {
    return set("speculate", isOn ? "on" : "off");
  }

  private Sampling set(String name, Object value) {
    settings.put(name, value);
    return this;
  }
}
