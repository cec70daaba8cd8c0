package dev.dragonet;

/** What a language model wrote, and how that went. */
public final class Reply {
  /** In the order of the C API's. */
  public enum StopReason { STOP_TOKEN, MAX_NEW_TOKENS, CONTEXT_FULL, CANCELLED, STOP_STRING }

  private final String text;
  private final int promptTokens;
  private final int reusedTokens;
  private final int newTokens;
  private final StopReason stopReason;
  private final int passes;

  /** {@code counts} has the fields of the C API's dragonet_reply_info. */
  Reply(String text, long[] counts) {
    this.text = text;
    promptTokens = (int) counts[0];
    reusedTokens = (int) counts[1];
    newTokens = (int) counts[2];
    stopReason = StopReason.values()[(int) counts[3] - 1];
    passes = (int) counts[4];
  }

  public String getText() {
    return text;
  }

  public int getPromptTokens() {
    return promptTokens;
  }

  /** Those of the prompt that were in the cache already. */
  public int getReusedTokens() {
    return reusedTokens;
  }

  public int getNewTokens() {
    return newTokens;
  }

  /** Through the model, that gave the new tokens. The prompt counts as one. */
  public int getPasses() {
    return passes;
  }

  public StopReason getStopReason() {
    return stopReason;
  }

  @Override
  public String toString() {
    return text;
  }
}
