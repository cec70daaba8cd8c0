package dev.dragonet;

import java.util.Objects;

/** Describes a recording's samples, and what a {@link SpeechModel} should do with them. */
public final class Recording {
  /** By default a model does what its checkpoint says, which is nearly always to transcribe. */
  public enum Task { DEFAULT, TRANSCRIBE, TRANSLATE }

  final int sampleRate;
  int channels = 1;
  String language = "";
  Task task = Task.DEFAULT;

  /** Describes a mono recording with this many samples a second. */
  public Recording(int sampleRate) {
    this.sampleRate = sampleRate;
  }

  /** Sets the number of channels, whose samples are interleaved. The default is one. */
  public Recording channels(int count) {
    DragonetException.require(count > 0, "a recording must have at least one channel");
    channels = count;
    return this;
  }

  /** Sets the language, such as "de", "de-AT" or "German". By default, or with null, it is detected. */
  public Recording language(String name) {
    language = name == null ? "" : name;
    return this;
  }

  /** Sets whether to transcribe, or to translate into English. */
  public Recording task(Task chosen) {
    task = Objects.requireNonNull(chosen, "task");
    return this;
  }
}
