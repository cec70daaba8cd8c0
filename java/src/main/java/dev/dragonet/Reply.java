package dev.dragonet;

import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Collectors;

/** Holds a language model's reply, and its statistics. */
public final class Reply {
  /** Says why a reply ended. */
  public enum StopReason { STOP_TOKEN, MAX_NEW_TOKENS, CONTEXT_FULL, CANCELLED, STOP_STRING }

  /** The kind of a piece of a reply. MARKUP is a thought's markers, and the white space after a thought or a call. */
  public enum Kind { ANSWER, THOUGHT, TOOL_CALL, MARKUP }

  private final String text;
  private final Map<String, Object> facts;

  /** {@code facts} is what dragonet_llm_last_reply gives. */
  Reply(String text, Map<String, Object> facts) {
    this.text = text;
    this.facts = facts;
  }

  /** Returns the whole reply, with any thoughts and tool calls. */
  public String getText() {
    return text;
  }

  /** Returns the text without thoughts, tool calls and surrounding white space. */
  public String getAnswer() {
    return (String) facts.get("answer");
  }

  /** Returns the model's reasoning, or an empty string if it wrote none. */
  public String getThoughts() {
    return (String) facts.get("thoughts");
  }

  /** Returns the tools that the model asks you to run. */
  public List<ToolCall> getToolCalls() {
    List<?> calls = (List<?>) facts.get("tool_calls");
    return calls.stream().map(call -> new ToolCall(JsonReader.asMap(call))).collect(Collectors.toList());
  }

  /** Returns the reply as a message, to add to the chat. */
  public Message getMessage() {
    return Message.from(JsonReader.asMap(facts.get("message")));
  }

  /** Returns how many messages {@link Sampling#dropOldest} left out of the prompt. */
  public int getDroppedMessages() {
    return count("dropped_messages");
  }

  /** Returns how many of the prompt's photos had to be encoded, because the conversation did not have them yet. */
  public int getEncodedPhotos() {
    return count("encoded_photos");
  }

  /** Returns the number of tokens in the prompt. */
  public int getPromptTokens() {
    return count("prompt_tokens");
  }

  /** Returns how many of the prompt's tokens were already in the KV cache. */
  public int getReusedTokens() {
    return count("reused_tokens");
  }

  /** Returns the number of tokens in the reply, without a stop token. */
  public int getNewTokens() {
    return count("new_tokens");
  }

  /** Returns the number of forward passes that produced the new tokens. The prompt counts as one. */
  public int getPasses() {
    return count("passes");
  }

  /** Returns why the reply ended. */
  public StopReason getStopReason() {
    return StopReason.valueOf(((String) facts.get("stop_reason")).toUpperCase(Locale.ROOT));
  }

  /** Returns what to tell the user if a full context has ended a {@link Dialogue}, or else an empty string. */
  public String getNotice() {
    return (String) facts.getOrDefault("notice", "");
  }

  @Override
  public String toString() {
    return text;
  }

  private int count(String name) {
    return ((Long) facts.get(name)).intValue();
  }
}
