package dev.dragonet;

import java.util.LinkedHashMap;
import java.util.Map;

/** Which variant of a native program runs just now, and why the others do not. */
final class Choice {
  final String target;
  final Map<String, String> skipped = new LinkedHashMap<>();

  Choice(long program) {
    String[] texts = Native.texts(Native.targets(program));
    target = texts[0];
    for (int i = 1; i < texts.length; i += 2) {
      skipped.put(texts[i], texts[i + 1]);
    }
  }
}
