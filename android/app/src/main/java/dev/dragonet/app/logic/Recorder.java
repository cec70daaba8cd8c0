package dev.dragonet.app.logic;

import java.io.IOException;
import java.util.Arrays;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;

/** Reads a microphone on a thread of its own, since the microphone would lose samples while the model computes. */
final class Recorder {
  private static final int PIECES_A_SECOND = 10;
  // A minute of samples takes about 5 MB.
  private static final int MOST_WAITING_PIECES = 5 * 60 * PIECES_A_SECOND;
  private static final short[] END = new short[0];

  final int sampleRate;
  private final BlockingQueue<short[]> pieces = new LinkedBlockingQueue<>();
  private volatile boolean isStopped;
  private volatile IOException failure;

  Recorder(Microphone microphone) {
    sampleRate = microphone.sampleRate();
    new Thread(() -> record(microphone), "microphone").start();
  }

  void stop() {
    isStopped = true;
  }

  /** Waits for the next samples, and returns null after the last. */
  short[] take() throws IOException, InterruptedException {
    short[] piece = pieces.take();
    if (piece == END && failure != null) {
      throw failure;
    }
    return piece != END ? piece : null;
  }

  private void record(Microphone microphone) {
    try (Microphone own = microphone) {
      own.open();
      short[] samples = new short[sampleRate / PIECES_A_SECOND];
      // The recording ends if the model falls far behind, which keeps the app within its memory.
      while (!isStopped && pieces.size() < MOST_WAITING_PIECES) {
        int count = own.read(samples);
        pieces.add(Arrays.copyOf(samples, count));
      }
    } catch (IOException broken) {
      failure = broken;
    } finally {
      pieces.add(END);
    }
  }
}
