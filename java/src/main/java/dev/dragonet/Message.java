package dev.dragonet;

import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;

/** One turn of a chat. Whatever looks like a special token in it stays text. */
public final class Message {
  private final String role;
  private final String content;
  final Map<String, Object> fields = new LinkedHashMap<>();

  private Message(String role, String content) {
    this.role = Objects.requireNonNull(role, "role");
    this.content = Objects.requireNonNull(content, "content");
    fields.put("role", role);
    fields.put("content", content);
  }

  /** A content that is no text, as Python may have saved, is kept for the template, and reads as empty. */
  static Message from(Map<String, Object> fields) {
    Object content = fields.get("content");
    Message message = new Message((String) fields.get("role"), content instanceof String ? (String) content : "");
    message.fields.clear();
    message.fields.putAll(fields);
    return message;
  }

  /** With any role that the model's template knows. */
  public static Message of(String role, String content) {
    return new Message(role, content);
  }

  public static Message system(String content) {
    return new Message("system", content);
  }

  public static Message user(String content) {
    return new Message("user", content);
  }

  /** If it is a chat's last message, the reply continues it. */
  public static Message assistant(String content) {
    return new Message("assistant", content);
  }

  /** What a tool has returned. */
  public static Message tool(String content) {
    return new Message("tool", content);
  }

  /**
   * A copy with a further field, such as {@code tool_calls} or {@code reasoning_content}. Its value is made of maps,
   * lists, strings, numbers and booleans.
   */
  public Message with(String field, Object value) {
    DragonetException.require(!field.equals("role") && !field.equals("content"), "make a new message for its " + field);
    Message copy = new Message(role, content);
    copy.fields.putAll(fields);
    copy.fields.put(field, new Json.Raw(Json.of(value)));
    return copy;
  }

  public String getRole() {
    return role;
  }

  public String getContent() {
    return content;
  }

  @Override
  public String toString() {
    return role + ": " + content;
  }
}
