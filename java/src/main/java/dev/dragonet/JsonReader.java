package dev.dragonet;

import java.util.ArrayList;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Reads the JSON that the runtime writes, which is always well formed. */
final class JsonReader {
  private final String json;
  private int at;

  private JsonReader(String json) {
    this.json = json;
  }

  /** Returns null, a String, a Long, a Double, a Boolean, or an unmodifiable Map or List of those. */
  static Object read(byte[] json) {
    return new JsonReader(Native.text(json)).value();
  }

  @SuppressWarnings("unchecked")
  static Map<String, Object> asMap(Object value) {
    return (Map<String, Object>) value;
  }

  private boolean takes(char letter) {
    while (" ,:".indexOf(json.charAt(at)) >= 0) {
      at++;
    }
    boolean isThere = json.charAt(at) == letter;
    at += isThere ? 1 : 0;
    return isThere;
  }

  private Object value() {
    if (takes('{')) {
      Map<String, Object> map = new LinkedHashMap<>();
      while (!takes('}')) {
        map.put((String) value(), value());
      }
      return Collections.unmodifiableMap(map);
    }
    if (takes('[')) {
      List<Object> list = new ArrayList<>();
      while (!takes(']')) {
        list.add(value());
      }
      return Collections.unmodifiableList(list);
    }
    return takes('"') ? text() : word();
  }

  private String text() {
    StringBuilder text = new StringBuilder();
    for (char letter; (letter = json.charAt(at++)) != '"';) {
      if (letter != '\\') {
        text.append(letter);
      } else if (json.charAt(at) == 'u') {
        text.append((char) Integer.parseInt(json.substring(at + 1, at + 5), 16));
        at += 5;
      } else {
        text.append("\"\\/\b\f\n\r\t".charAt("\"\\/bfnrt".indexOf(json.charAt(at++))));
      }
    }
    return text.toString();
  }

  private Object word() {
    int start = at;
    while (",]}".indexOf(json.charAt(at)) < 0) {
      at++;
    }
    String word = json.substring(start, at);
    if (word.equals("null")) {
      return null;
    }
    if (word.equals("true") || word.equals("false")) {
      return Boolean.valueOf(word);
    }
    if (word.matches("-?\\d+")) {
      return Long.valueOf(word);
    }
    return Double.valueOf(word);
  }
}
