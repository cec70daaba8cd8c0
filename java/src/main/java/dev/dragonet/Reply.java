package dev.dragonet;

import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Collectors;

/** What a language model wrote, and how that went. */
public final class Reply {
  public enum StopReason { STOP_TOKEN, MAX_NEW_TOKENS, CONTEXT_FULL, CANCELLED, STOP_STRING }

  /** What a piece of a reply is. Markup is a thought's markers, and the white space after one or after a call. */
  public enum Kind { ANSWER, THOUGHT, TOOL_CALL, MARKUP }

  private final String text;
  private final Map<String, Object> facts;

  /** {@code facts} is what dragonet_llm_last_reply gives. */
  Reply(String text, Map<String, Object> facts) {
    this.text = text;
    this.facts = facts;
  }

  /** All that the listener was given. */
  public String getText() {
    return text;
  }

  /** The text without thoughts, tool calls and the white space around it. */
  public String getAnswer() {
    return (String) facts.get("answer");
  }

  public String getThoughts() {
    return (String) facts.get("thoughts");
  }

  public List<ToolCall> getToolCalls() {
    List<?> calls = (List<?>) facts.get("tool_calls");
    return calls.stream().map(call -> new ToolCall(JsonReader.asMap(call))).collect(Collectors.toList());
  }

  /** The reply as the chat template takes it, to add to the chat. */
  public Message getMessage() {
    return Message.from(JsonReader.asMap(facts.get("message")));
  }

  /** Those that {@link Sampling#dropOldest} left out of the prompt. */
  public int getDroppedMessages() {
    return count("dropped_messages");
  }

  /** Those of the prompt's photos that the conversation did not hold already. */
  public int getEncodedPhotos() {
    return count("encoded_photos");
  }

  public int getPromptTokens() {
    return count("prompt_tokens");
  }

  /** Those of the prompt that were in the cache already. */
  public int getReusedTokens() {
    return count("reused_tokens");
  }

  public int getNewTokens() {
    return count("new_tokens");
  }

  /** Through the model, that gave the new tokens. The prompt counts as one. */
  public int getPasses() {
    return count("passes");
  }

  public StopReason getStopReason() {
    return StopReason.valueOf(((String) facts.get("stop_reason")).toUpperCase(Locale.ROOT));
  }

  @Override
  public String toString() {
    return text;
  }

  private int count(String name) {
    return ((Long) facts.get(name)).intValue();
  }
}
