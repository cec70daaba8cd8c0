package dev.dragonet;

import java.util.Map;

/** A model's request to run a tool. */
public final class ToolCall {
  private final Map<String, Object> fields;

  ToolCall(Map<String, Object> fields) {
    this.fields = fields;
  }

  /** Returns the tool's name. The model may have made it up, unless {@link Sampling#toolChoice} forced the call. */
  public String getName() {
    return (String) fields.get("name");
  }

  /** Returns the arguments. Each is null, a String, a Long, a Double, a Boolean, or a Map or a List of those. */
  public Map<String, Object> getArguments() {
    return JsonReader.asMap(fields.get("arguments"));
  }

  /** Returns the call as JSON. */
  @Override
  public String toString() {
    return Json.of(fields);
  }
}
