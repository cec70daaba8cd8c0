package dev.dragonet;

import java.nio.charset.StandardCharsets;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;
import java.util.function.BiConsumer;

/**
 * A chat's history and its turns, with the same code as `dragonet chat`. It holds no model and keeps a copy of each
 * photo, so you can close the model, or choose another, between two turns. Calls from several threads take turns.
 *
 * <pre>{@code
 * try (Dialogue dialogue = new Dialogue()) {
 *   dialogue.ask("Hello");
 *   dialogue.reply(model, new ChatOptions(), new Sampling(), (kind, text) -> System.out.print(text));
 * }
 * }</pre>
 */
public final class Dialogue implements AutoCloseable {
  private final Handle handle;
  private final Object turn = new Object();
  private boolean isReplying;
  private String show = "all";

  /** Starts an empty dialogue. */
  public Dialogue() {
    this("");
  }

  /** Starts a dialogue with a system message. */
  public Dialogue(String system) {
    long pointer = Native.newDialogue(Json.bytes(Collections.singletonMap("system", system)));
    handle = new Handle(this, "dialogue", pointer, Native::freeDialogue, null);
  }

  /** Escapes control characters and bidirectional overrides, so that a model's text is safe to display. */
  public static String printable(String text) {
    return Native.text(Native.printable(text.getBytes(StandardCharsets.UTF_8)));
  }

  /** Sets whether a listener gets empty text for thoughts, tool calls and their markup. By default it gets them. */
  public Dialogue showOnlyAnswers(boolean onlyAnswers) {
    synchronized (turn) {
      show = onlyAnswers ? "answer" : "all";
    }
    return this;
  }

  /** Adds a user's message, with the photos before its text. */
  public void ask(String text, Frame... photos) {
    Frame[] frames = photos.clone();
    for (Frame frame : frames) {
      Objects.requireNonNull(frame, "photo");
    }
    synchronized (turn) {
      expectNoReply();
      handle.run(dialogue -> Native.ask(dialogue, Native.cString(text), frames));
    }
  }

  /** Adds the result of a tool that the last reply called. Call {@link #reply} again after the last result. */
  public void addToolResult(String name, String result) {
    synchronized (turn) {
      expectNoReply();
      handle.run(dialogue -> Native.addToolResult(dialogue, Native.cString(name), Native.cString(result)));
    }
  }

  /**
   * Writes the next reply and adds it to the history. The listener is called on this thread at least once for each
   * token, with {@link #printable} text. {@link LanguageModel#stop} ends the reply. If the model fails, or is stopped
   * before its first token, the history is rolled back to before the last question. A model without a chat template
   * continues that question as plain text.
   */
  public Reply reply(
      LanguageModel model, ChatOptions chat, Sampling sampling, BiConsumer<Reply.Kind, String> listener) {
    synchronized (turn) {
      expectNoReply();
      Map<String, Object> options = new LinkedHashMap<>();
      options.put("tools", chat.tools);
      options.put("template", chat.variables.isEmpty() ? null : chat.variables);
      options.put("settings", sampling.settings);
      options.put("show", show);
      byte[] json = Json.bytes(options);
      isReplying = true;
      try {
        Map<String, Object> facts =
            handle.call(dialogue -> model.stream(listener, (llm, stream) -> Native.reply(dialogue, llm, json, stream)));
        return new Reply((String) facts.get("text"), facts);
      } finally {
        isReplying = false;
      }
    }
  }

  /** Returns the speed of the current or last reply, after its first token. A listener may call it. */
  public double getTokensPerSecond() {
    synchronized (turn) {
      return handle.call(Native::tokensPerSecond);
    }
  }

  /** Frees the history. */
  @Override
  public void close() {
    handle.close();
  }

  private void expectNoReply() {
    if (isReplying) {
      throw new IllegalStateException("a listener may not change the dialogue that it is listening to");
    }
  }
}
