package dev.dragonet;

import static dev.dragonet.Fixtures.assertFails;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNull;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.junit.After;
import org.junit.Before;
import org.junit.Test;

public final class SpeechModelTest {
  /** Holds a seeded model, a recording as floats at 16 kHz, and the text that `transformers` gives for it. */
  private static final File FOLDER = new File(System.getProperty("whisper"));
  private static final int RATE = 16000;

  private final SpeechModel model = SpeechModel.load(new File(FOLDER, "speech.dgn"));
  private float[] samples;
  private String text;

  @Before
  public void read() throws IOException {
    byte[] bytes = Files.readAllBytes(new File(FOLDER, "samples.raw").toPath());
    FloatBuffer floats = ByteBuffer.wrap(bytes).order(ByteOrder.nativeOrder()).asFloatBuffer();
    samples = new float[floats.remaining()];
    floats.get(samples);
    text = Files.readAllLines(new File(FOLDER, "text.txt").toPath()).get(0);
  }

  @After
  public void close() {
    model.close();
  }

  @Test
  public void givesTheTextOfTransformers() {
    Transcript transcript = model.transcribe(samples, new Recording(RATE));
    assertEquals(text, transcript.getText());
    assertEquals((double) samples.length / RATE, transcript.getDuration(), 1e-5);
    assertEquals(Arrays.asList("de", "en"), model.getLanguages());
    assertEquals("de", model.transcribe(samples, new Recording(RATE).language("German")).getLanguage());
    assertNull(model.transcribe(new short[RATE], new Recording(RATE)).getLanguage());
  }

  @Test
  public void takesStereoShortsInPieces() {
    short[] stereo = new short[2 * 6 * samples.length];
    for (int i = 0; i < stereo.length; i++) {
      stereo[i] = (short) (samples[i / 2 % samples.length] * 32767);
    }
    Recording recording = new Recording(RATE).channels(2);
    Transcript whole = model.transcribe(stereo, recording);
    List<Transcript.Segment> early = new ArrayList<>();
    model.start(recording);
    for (int first = 0; first < stereo.length; first += 999) {
      early.addAll(model.push(stereo, first, Math.min(999, stereo.length - first)));
    }
    Transcript inPieces = model.finish();
    assertEquals(whole.getText(), inPieces.getText());
    assertEquals(whole.getSegments().subList(0, early.size()).toString(), early.toString());
    assertTrue(!early.isEmpty() && early.get(0).getStart() < early.get(0).getEnd());
  }

  @Test
  public void stoppingEndsOnlyTheCurrentRecording() {
    model.start(new Recording(RATE));
    model.push(samples, 0, samples.length);
    model.stop();
    assertEquals("", model.finish().getText());
    assertEquals(text, model.transcribe(samples, new Recording(RATE)).getText());
  }

  @Test
  public void refusesMistakes() {
    assertFails("start one first", model::finish);
    assertFails("sample rate", () -> model.start(new Recording(0)));
    assertFails("no language 'xx'", () -> model.start(new Recording(RATE).language("xx")));
    assertFails("beyond the array", () -> model.push(samples, 1, samples.length));
    assertEquals("cpu{}", model.getTarget() + model.getSkipped());
    assertFails("not a speech model", () -> SpeechModel.load(Fixtures.STATEFUL));
    model.close();
    assertThrows(IllegalStateException.class, model::finish);
  }
}
