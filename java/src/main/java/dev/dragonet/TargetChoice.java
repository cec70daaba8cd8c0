package dev.dragonet;

import java.util.LinkedHashMap;
import java.util.Map;

/** Holds the target that a native program is running, and why it skipped the others. */
final class TargetChoice {
  final String target;
  final Map<String, String> skipped = new LinkedHashMap<>();

  TargetChoice(long program) {
    String[] texts = Native.texts(Native.targets(program));
    target = texts[0];
    for (int i = 1; i < texts.length; i += 2) {
      skipped.put(texts[i], texts[i + 1]);
    }
  }
}
