package dev.dragonet.app.logic;

import static dev.dragonet.Fixtures.assertContains;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertTrue;

import dev.dragonet.Fixtures;
import dev.dragonet.Recording;
import dev.dragonet.SpeechModel;
import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.locks.LockSupport;
import org.junit.Before;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.Timeout;

public final class DictationTest {
  private static final File FOLDER = new File(System.getProperty("whisper"));
  private static final int RATE = 16000;

  @Rule public final Timeout timeout = Timeout.seconds(120);

  private final BlockingQueue<Dictation.Screen> screens = new LinkedBlockingQueue<>();
  private final List<String> earlierTexts = new ArrayList<>();
  private short[] speech;

  /** Plays the speech, and then gives no samples. */
  private class Player implements Microphone {
    final CountDownLatch ended = new CountDownLatch(1);
    final CountDownLatch closed = new CountDownLatch(1);
    private int place;

    @Override
    public int sampleRate() {
      return RATE;
    }

    @Override
    public void open() throws IOException {}

    @Override
    public int read(short[] samples) {
      int count = Math.min(samples.length, speech.length - place);
      System.arraycopy(speech, place, samples, 0, count);
      place += count;
      if (count == 0) {
        ended.countDown();
        LockSupport.parkNanos(10_000_000);
      }
      return count;
    }

    @Override
    public void close() {
      closed.countDown();
    }
  }

  @Before
  public void read() throws IOException {
    byte[] bytes = Files.readAllBytes(new File(FOLDER, "samples.raw").toPath());
    FloatBuffer floats = ByteBuffer.wrap(bytes).order(ByteOrder.nativeOrder()).asFloatBuffer();
    // The speech is repeated, so that it fills several windows.
    speech = new short[6 * floats.capacity()];
    for (int i = 0; i < speech.length; i++) {
      speech[i] = (short) (floats.get(i % floats.capacity()) * 32767);
    }
  }

  private Dictation newDictation(File folder) {
    return new Dictation(new Shelf(folder, folder), screens::add);
  }

  private Dictation.Screen lastScreen() throws InterruptedException {
    Dictation.Screen screen;
    while ((screen = screens.take()).isBusy) {
      earlierTexts.add(screen.text);
    }
    return screen;
  }

  @Test
  public void givesTheTextOfTheWholeRecordingEachTime() throws Exception {
    String whole;
    try (SpeechModel model = SpeechModel.load(new File(FOLDER, "speech.dgn"))) {
      whole = model.transcribe(speech, new Recording(RATE)).getText().trim();
    }
    try (Dictation dictation = newDictation(FOLDER)) {
      for (int i = 0; i < 2; i++) {
        Player player = new Player();
        assertTrue(dictation.start("speech.dgn", "auto", player));
        assertFalse(dictation.start("speech.dgn", "auto", new Player()));
        player.ended.await();
        dictation.stop();
        Dictation.Screen last = lastScreen();
        assertEquals(whole, last.text);
        assertTrue(last.status, last.status.matches("[0-9.]+ s of speech in '(de|en)', on cpu"));
        player.closed.await();
      }
    }
    assertTrue(earlierTexts.stream().anyMatch(text -> !text.isEmpty()));
  }

  @Test
  public void aFailureIsShownAndFreesTheMicrophone() throws Exception {
    Player refusing = new Player() {
      @Override
      public void open() throws IOException {
        throw new IOException("it is in use");
      }
    };
    try (Dictation dictation = newDictation(FOLDER)) {
      dictation.start("speech.dgn", "auto", refusing);
      assertEquals("it is in use", lastScreen().status);
      refusing.closed.await();
    }
    Player player = new Player();
    try (Dictation dictation = newDictation(Fixtures.LLAMA.getParentFile())) {
      dictation.start("llama.dgn", "auto", player);
      assertContains(lastScreen().status, "not a speech model");
      player.closed.await();
    }
  }

  @Test
  public void closingEndsARecording() throws Exception {
    Player player = new Player();
    try (Dictation dictation = newDictation(FOLDER)) {
      dictation.start("speech.dgn", "auto", player);
    }
    player.closed.await();
    lastScreen();
  }
}
