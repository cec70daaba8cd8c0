package dev.dragonet.app.logic;

import static dev.dragonet.Fixtures.ANSWER;
import static dev.dragonet.Fixtures.QUESTION;
import static dev.dragonet.Fixtures.assertContains;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertTrue;

import dev.dragonet.Fixtures;
import dev.dragonet.Sampling;
import java.io.File;
import java.nio.file.Files;
import java.util.Arrays;
import java.util.Collections;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.SynchronousQueue;
import org.junit.Before;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.TemporaryFolder;
import org.junit.rules.Timeout;

public final class AppTest {
  @Rule public final TemporaryFolder folder = new TemporaryFolder();
  @Rule public final Timeout timeout = Timeout.seconds(120);

  // The chat waits until the test has taken each screen.
  private final BlockingQueue<Chat.Screen> screens = new SynchronousQueue<>();
  private Shelf shelf;

  @Before
  public void fillShelf() throws Exception {
    shelf = new Shelf(folder.getRoot(), folder.newFolder());
    for (File file : Arrays.asList(Fixtures.STATEFUL, Fixtures.POSITIVES, Fixtures.LLAMA)) {
      Files.copy(file.toPath(), new File(folder.getRoot(), file.getName()).toPath());
    }
  }

  private Chat newChat() {
    return new Chat(shelf, new Sampling().temperature(0).maxNewTokens(8), screen -> {
      try {
        screens.put(screen);
      } catch (InterruptedException failure) {
        throw new AssertionError(failure);
      }
    });
  }

  private Chat.Screen lastScreen() throws InterruptedException {
    Chat.Screen screen = screens.take();
    return screen.isBusy ? lastScreen() : screen;
  }

  @Test
  public void theChatStreamsStopsAndStartsAgain() throws Exception {
    String whole = "> " + QUESTION + "\n\n" + ANSWER;
    try (Chat chat = newChat()) {
      assertFalse(chat.send("llama.dgn", "auto", " \n"));
      assertTrue(chat.send("llama.dgn", "auto", QUESTION));
      assertFalse(chat.send("llama.dgn", "auto", QUESTION));
      chat.stop();
      String begun = lastScreen().transcript;
      assertTrue(begun, whole.startsWith(begun) && begun.length() < whole.length());
      chat.clear();
      assertEquals("", lastScreen().transcript);
      chat.unload();
      chat.send("llama.dgn", "cpu", QUESTION);
      Chat.Screen last = lastScreen();
      assertEquals(whole, last.transcript);
      assertTrue(last.status, last.status.matches("[1-9][0-9.]* tokens/s on cpu"));
    }
  }

  @Test
  public void aFailedMessageReturnsToItsWriter() throws Exception {
    try (Chat chat = newChat()) {
      chat.send("stateful.dgn", "auto", "hello");
      Chat.Screen last = lastScreen();
      assertContains(last.status, "not a language model");
      assertEquals(Arrays.asList("", "hello"), Arrays.asList(last.transcript, last.unanswered));
    }
  }

  @Test
  public void theBenchmarkSaysWhereTheOperatorsRan() {
    for (String backend : Arrays.asList("cpu", "npu")) {
      Map<String, Object> report = new Benchmark(shelf, "stateful.dgn", backend, 3, 1).run();
      assertEquals(report.toString(), 3, report.get("runs"));
      assertEquals(Collections.singleton(backend), ((Map<?, ?>) report.get("operators")).keySet());
      assertTrue((Double) ((Map<?, ?>) report.get("seconds")).get("median") > 0);
      assertEquals(true, report.get("made_up_inputs"));
    }
    assertEquals(20, new Benchmark(shelf, "positives.dgn", null, 0, 0).run().get("runs"));
    Map<String, Object> report = new Benchmark(shelf, "llama.dgn", null, 1, 0).run();
    assertTrue(report.toString(), (Double) report.get("decode_tokens_per_second") > 0);
  }

  @Test
  public void theBenchmarksFileHoldsItsFailureToo() throws Exception {
    assertEquals(Arrays.asList("llama.dgn", "positives.dgn", "stateful.dgn"), shelf.names());
    assertContains(new Benchmark(shelf, "llama.dgn", "dsp", 0, 0).runAndSave(), "there are auto, npu, gpu, cpu");
    new Benchmark(shelf, "../\"é.dgn", null, 0, 0).runAndSave();
    String saved = Files.readAllLines(new File(folder.getRoot(), Benchmark.FILE).toPath()).get(0);
    assertContains(saved, "{\"model\": \"../\\u0022\\u00e9.dgn\", \"error\": \"there is no model");
  }

  @Test
  public void quantilesAreNumPys() {
    assertEquals(8.2, Benchmark.quantile(new double[] {10, 1, 4, 2}, 0.9), 1e-12);
  }
}
