package dev.dragonet;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;

/** One message of a chat. Text in it that looks like a special token is tokenized as plain text. */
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

  /** If the content is a list of parts, the template gets the list, and {@link #getContent} joins its texts. */
  static Message from(Map<String, Object> fields) {
    Message message = new Message((String) fields.get("role"), textOf(fields.get("content")));
    message.fields.clear();
    message.fields.putAll(fields);
    return message;
  }

  private static String textOf(Object content) {
    if (!(content instanceof List)) {
      return content instanceof String ? (String) content : "";
    }
    StringBuilder text = new StringBuilder();
    for (Object part : (List<?>) content) {
      Object own = part instanceof Map ? ((Map < ?, ? >) part).get("text") : null;
      text.append(own instanceof String ? own : "");
    }
    return text.toString();
  }

  private static Map<String, Object> part(String type, Object value) {
    Map<String, Object> part = new LinkedHashMap<>();
    part.put("type", type);
    part.put(type, value);
    return part;
  }

  /** Returns the fields for the C API. Each photo is added to {@code photos}, and replaced by its index there. */
  Map<String, Object> numbered(List<Frame> photos) {
    if (!(fields.get("content") instanceof List)) {
      return fields;
    }
    List<Object> parts = new ArrayList<>();
    for (Object part : (List<?>) fields.get("content")) {
      parts.add(part instanceof Frame ? part("image", photos.size()) : part);
      if (part instanceof Frame) {
        photos.add((Frame) part);
      }
    }
    Map<String, Object> copy = new LinkedHashMap<>(fields);
    copy.put("content", parts);
    return copy;
  }

  /** Creates a message with any role that the model's template knows. */
  public static Message of(String role, String content) {
    return new Message(role, content);
  }

  /** Creates a system message. */
  public static Message system(String content) {
    return new Message("system", content);
  }

  /** Creates a user's message. */
  public static Message user(String content) {
    return new Message("user", content);
  }

  /** Creates a user's message with a photo and a question about it. */
  public static Message user(Frame photo, String text) {
    return ofParts("user", Objects.requireNonNull(photo, "photo"), Objects.requireNonNull(text, "text"));
  }

  /**
   * Creates a message from parts, each a {@link Frame} or a {@code String}. A frame's pixels are read in every call
   * that takes this message. If they may change, continue with {@link LanguageModel#getMessages}, whose messages need
   * no pixels.
   */
  public static Message ofParts(String role, Object... parts) {
    List<Object> content = new ArrayList<>();
    for (Object own : parts) {
      DragonetException.require(own instanceof Frame || own instanceof String, "a part must be a Frame or a String");
      content.add(own instanceof Frame ? own : part("text", own));
    }
    Message message = new Message(role, textOf(content));
    message.fields.put("content", content);
    return message;
  }

  /** Creates an assistant's message. If it is a chat's last message, the reply continues it. */
  public static Message assistant(String content) {
    return new Message("assistant", content);
  }

  /** Creates a message with the result of a tool. */
  public static Message tool(String content) {
    return new Message("tool", content);
  }

  /**
   * Returns a copy with another field, such as {@code tool_calls} or {@code reasoning_content}. The value is made of
   * maps, lists, strings, numbers and booleans.
   */
  public Message with(String field, Object value) {
    DragonetException.require(!field.equals("role") && !field.equals("content"), "make a new message for its " + field);
    Message copy = new Message(role, content);
    copy.fields.putAll(fields);
    copy.fields.put(field, new Json.Raw(Json.of(value)));
    return copy;
  }

  /** Returns the role, such as "user". */
  public String getRole() {
    return role;
  }

  /** Returns the text, without any photos. */
  public String getContent() {
    return content;
  }

  @Override
  public String toString() {
    return role + ": " + content;
  }
}
