package dev.dragonet;

import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** What the chat template gets beside the messages. A map's order is kept, so use a {@link LinkedHashMap}. */
public final class ChatOptions {
  Object tools;
  final Map<String, Object> variables = new LinkedHashMap<>();

  /** Each is a schema as `transformers` takes it, of maps, lists, strings, numbers and booleans. */
  public ChatOptions tools(List<? extends Map<String, ?>> schemas) {
    return tools(Json.of(schemas));
  }

  /** The same list as JSON. */
  public ChatOptions tools(String json) {
    tools = new Json.Raw(json);
    return this;
  }

  /** A variable of the template, such as {@code enable_thinking}. */
  public ChatOptions variable(String name, Object value) {
    variables.put(name, value);
    return this;
  }
}
