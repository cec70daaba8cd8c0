package dev.dragonet;

import java.util.Map;

/** Writes the JSON that the C API takes. Java 8 has no writer of its own, and Android's is not on other systems. */
final class Json {
  private static final int DEEPEST = 100;

  /** Text that is JSON already, which the runtime checks. */
  static final class Raw {
    private final String text;

    Raw(String text) {
      this.text = text;
    }
  }

  private Json() {}

  /** Takes null, a string, a number, a boolean, and maps and iterables of those. */
  static String of(Object value) {
    StringBuilder json = new StringBuilder();
    write(value, json, 0);
    return json.toString();
  }

  static byte[] bytes(Object value) {
    return Native.cString(of(value));
  }

  private static void write(Object value, StringBuilder json, int depth) {
    DragonetException.require(depth <= DEEPEST, "a value is nested more than " + DEEPEST + " deep");
    String gap = "";
    if (value instanceof Map) {
      json.append('{');
      for (Map.Entry<?, ?> entry : ((Map<?, ?>) value).entrySet()) {
        writeText(String.valueOf(entry.getKey()), json.append(gap));
        write(entry.getValue(), json.append(':'), depth + 1);
        gap = ",";
      }
      json.append('}');
    } else if (value instanceof Iterable) {
      json.append('[');
      for (Object item : (Iterable<?>) value) {
        write(item, json.append(gap), depth + 1);
        gap = ",";
      }
      json.append(']');
    } else if (value instanceof CharSequence) {
      writeText((CharSequence) value, json);
    } else if (value instanceof Raw) {
      json.append(((Raw) value).text);
    } else if (value == null || value instanceof Boolean
        || (value instanceof Number && Double.isFinite(((Number) value).doubleValue()))) {
      json.append(value);
    } else {
      DragonetException.require(false, value + " is not a finite number, a text, a list or a map");
    }
  }

  private static void writeText(CharSequence text, StringBuilder json) {
    json.append('"');
    for (int i = 0; i < text.length(); i++) {
      char letter = text.charAt(i);
      if (letter < ' ' || letter == '"' || letter == '\\') {
        json.append("\\u00").append(Character.forDigit(letter / 16, 16)).append(Character.forDigit(letter % 16, 16));
      } else {
        json.append(letter);
      }
    }
    json.append('"');
  }
}
