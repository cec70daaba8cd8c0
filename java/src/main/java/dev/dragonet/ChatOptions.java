package dev.dragonet;

import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Holds what the chat template gets besides the messages. A map's order matters, so use a {@link LinkedHashMap}. */
public final class ChatOptions {
  Object tools;
  final Map<String, Object> variables = new LinkedHashMap<>();

  /** Offers tools to the model. Each is a schema as `transformers` takes it, of maps, lists and plain values. */
  public ChatOptions tools(List<? extends Map<String, ?>> schemas) {
    return tools(Json.of(schemas));
  }

  /** Offers tools to the model, as a JSON list of their schemas. */
  public ChatOptions tools(String json) {
    tools = new Json.Raw(json);
    return this;
  }

  /** Sets a variable of the template, such as {@code enable_thinking}. */
  public ChatOptions variable(String name, Object value) {
    variables.put(name, value);
    return this;
  }
}
