package dev.dragonet.app.logic;

import java.io.Closeable;
import java.io.IOException;

/** A source of one channel of 16-bit samples. One thread opens, reads and closes it. */
public interface Microphone extends Closeable {
  int sampleRate();

  void open() throws IOException;

  /** Waits for samples, and returns how many it has written. */
  int read(short[] samples) throws IOException;
}
