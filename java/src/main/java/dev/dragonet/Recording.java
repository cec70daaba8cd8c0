package dev.dragonet;

import java.util.Objects;

/** How a recording's samples are laid out, and what a {@link SpeechModel} is to make of them. */
public final class Recording {
  /** By default a model does what its checkpoint says, which is nearly always to transcribe. */
  public enum Task { DEFAULT, TRANSCRIBE, TRANSLATE }

  final int sampleRate;
  int channels = 1;
  String language = "";
  Task task = Task.DEFAULT;

  public Recording(int sampleRate) {
    this.sampleRate = sampleRate;
  }

  /** Their samples are interleaved. By default there is one. */
  public Recording channels(int count) {
    DragonetException.require(count > 0, "a recording must have at least one channel");
    channels = count;
    return this;
  }

  /** Such as "de", "de-AT" or "German". By default, or with null, it is detected. */
  public Recording language(String name) {
    language = name == null ? "" : name;
    return this;
  }

  /** Translating is into English. */
  public Recording task(Task chosen) {
    task = Objects.requireNonNull(chosen, "task");
    return this;
  }
}
