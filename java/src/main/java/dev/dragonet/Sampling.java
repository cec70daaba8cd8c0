package dev.dragonet;

/** How a reply's tokens are chosen. Each setting means what it does in `transformers`. */
public final class Sampling {
  // As in the C API, 0 turns a setting off.
  int maxNewTokens;
  double temperature = 1;
  int topK;
  double topP;
  double repetitionPenalty;
  Long seed;
  int speculate; // A dragonet_speculation.

  /** By default, until a stop token or the end of the context. */
  public Sampling maxNewTokens(int count) {
    DragonetException.require(count > 0, "maxNewTokens must be 1 or more, not " + count);
    maxNewTokens = count;
    return this;
  }

  /** By default 1. At 0 it takes the likeliest token. */
  public Sampling temperature(double value) {
    temperature = value;
    return this;
  }

  public Sampling topK(int count) {
    topK = count;
    return this;
  }

  public Sampling topP(double share) {
    DragonetException.require(share > 0, "topP must be above 0, not " + share);
    topP = share;
    return this;
  }

  public Sampling repetitionPenalty(double factor) {
    DragonetException.require(factor > 0, "repetitionPenalty must be above 0, not " + factor);
    repetitionPenalty = factor;
    return this;
  }

  /** By default, a new one for each reply. */
  public Sampling seed(long value) {
    seed = value;
    return this;
  }

  /**
   * Whether a pass through the model also tries guesses at the next tokens. By default, where that leaves every reply
   * as it is, and saves time.
   */
  public Sampling speculate(boolean isOn) {
    speculate = isOn ? 1 : 2;
    return this;
  }
}
