package dev.dragonet;

import java.util.Map;

/** A model's request that a tool be run. */
public final class ToolCall {
  private final Map<String, Object> fields;

  ToolCall(Map<String, Object> fields) {
    this.fields = fields;
  }

  /** Unless {@link Sampling#toolChoice} asked for the call, the model may have made this name up. */
  public String getName() {
    return (String) fields.get("name");
  }

  /** Each value is null, a String, a Long, a Double, a Boolean, or a Map or a List of those. */
  public Map<String, Object> getArguments() {
    return JsonReader.asMap(fields.get("arguments"));
  }

  /** The call as JSON. */
  @Override
  public String toString() {
    return Json.of(fields);
  }
}
