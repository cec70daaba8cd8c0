package dev.dragonet.app.logic;

import static dev.dragonet.Fixtures.ANSWER;
import static dev.dragonet.Fixtures.QUESTION;
import static dev.dragonet.Fixtures.assertContains;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertNull;
import static org.junit.Assert.assertSame;
import static org.junit.Assert.assertTrue;

import dev.dragonet.Dialogue;
import dev.dragonet.Fixtures;
import dev.dragonet.Frame;
import dev.dragonet.Sampling;
import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.time.ZonedDateTime;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.SynchronousQueue;
import java.util.function.Supplier;
import org.junit.Before;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.TemporaryFolder;
import org.junit.rules.Timeout;

public final class AppTest {
  private static final Tools TOOLS = new Tools(() -> ZonedDateTime.parse("1969-07-20T20:17Z"), () -> 80);

  @Rule public final TemporaryFolder folder = new TemporaryFolder();
  @Rule public final Timeout timeout = Timeout.seconds(120);

  // The chat waits until the test has taken each screen.
  private final BlockingQueue<Chat.Screen> screens = new SynchronousQueue<>();
  private Shelf shelf;

  @Before
  public void fillShelf() throws Exception {
    shelf = new Shelf(folder.getRoot(), folder.newFolder());
    for (File file : Arrays.asList(Fixtures.STATEFUL, Fixtures.POSITIVES, Fixtures.LLAMA)) {
      shelve(file);
    }
  }

  private Chat newChat() {
    return newChat(() -> new Sampling().temperature(0).maxNewTokens(8));
  }

  private static Question text(String text) {
    return new Question(text, null, false);
  }

  private void shelve(File file) throws IOException {
    Files.copy(file.toPath(), new File(folder.getRoot(), file.getName()).toPath());
  }

  private Chat newChat(Supplier<Sampling> sampling) {
    return new Chat(shelf, sampling, TOOLS, screen -> {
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
    String whole = "> " + QUESTION + "\n\n" + Dialogue.printable(ANSWER);
    try (Chat chat = newChat()) {
      assertFalse(chat.send("llama.dgn", "auto", text(" \n")));
      assertTrue(chat.send("llama.dgn", "auto", text(QUESTION)));
      assertFalse(chat.send("llama.dgn", "auto", text(QUESTION)));
      chat.stop();
      String begun = lastScreen().transcript;
      assertTrue(begun, whole.startsWith(begun) && begun.length() < whole.length());
      chat.clear();
      assertEquals("", lastScreen().transcript);
      chat.unload();
      chat.send("llama.dgn", "cpu", text(QUESTION));
      Chat.Screen last = lastScreen();
      assertEquals(whole, last.transcript);
      assertTrue(last.status, last.status.matches("[1-9][0-9.]* tokens/s on cpu"));
    }
  }

  @Test
  public void aFailedMessageIsReturnedForEditing() throws Exception {
    try (Chat chat = newChat()) {
      chat.send("stateful.dgn", "auto", text("hello"));
      Chat.Screen last = lastScreen();
      assertContains(last.status, "not a language model");
      assertEquals(Arrays.asList("", "hello"), Arrays.asList(last.transcript, last.unanswered.text));
    }
  }

  @Test
  public void theChatRunsToolsUntilTheModelMustAnswer() throws Exception {
    shelve(new File(System.getProperty("caller")));
    try (Chat chat = newChat(() -> new Sampling().toolChoice("battery").seed(0).maxNewTokens(100))) {
      chat.send("m.dgn", "auto", new Question("Charge?", null, true));
      Chat.Screen last = lastScreen();
      assertNull(last.status, last.unanswered);
      String calls = String.join("", Collections.nCopies(Chat.MOST_TOOL_ROUNDS, "[battery {}: 80%]\n\n"));
      assertTrue(last.transcript, last.transcript.startsWith("> Charge?\n\n" + calls));
      assertFalse(last.transcript, last.transcript.substring(calls.length()).contains("[battery"));
    }
  }

  private static String calculate(Object a, String operator, Object b) {
    Map<String, Object> arguments = new HashMap<>();
    arguments.put("a", a);
    arguments.put("operator", operator);
    arguments.put("b", b);
    return TOOLS.run("calculate", arguments);
  }

  @Test
  public void theToolsAnswerWrongCallsToo() {
    assertEquals("Sunday, 1969-07-20 20:17", TOOLS.run("clock", Collections.emptyMap()));
    assertContains(TOOLS.run("weather", Collections.emptyMap()), "no tool weather");
    assertEquals(Arrays.asList("0.3", "1200", "-1", "0.25"),
        Arrays.asList(
            calculate(0.1, "+", 0.2), calculate("12", "*", 100L), calculate(1L, "-", 2.0), calculate(1L, "/", 4L)));
    assertEquals("1E+999999", calculate("1e999999", "*", 1L));
    assertContains(calculate(1L, "/", 0L), "undefined");
    assertContains(calculate(null, "+", 1L), "as numbers");
    assertContains(calculate(1L, "^", 1L), "must be one of");
  }

  @Test
  public void theChatTakesAPhotoAndRemembersIt() throws Exception {
    File seer = new File(System.getProperty("seer"));
    shelve(new File(seer, "see.dgn"));
    byte[] pixels = Files.readAllBytes(new File(seer, "photo.rgb").toPath());
    String answer = new String(Files.readAllBytes(new File(seer, "answer.txt").toPath()), StandardCharsets.UTF_8);
    Question asked = new Question("What?", () -> Frame.of(Frame.Format.RGB, ByteBuffer.wrap(pixels), 70, 45, 0), false);
    try (Chat chat = newChat()) {
      chat.send("llama.dgn", "auto", asked);
      Chat.Screen refused = lastScreen();
      assertContains(refused.status, "takes no photos");
      assertSame(asked, refused.unanswered);
      chat.send("see.dgn", "auto", new Question("", () -> { throw new IOException("gone"); }, false));
      assertContains(lastScreen().status, "cannot read the photo (gone)");
      chat.send("see.dgn", "auto", new Question("What?", null, true));
      assertContains(lastScreen().status, "no place for tools");
      chat.send("see.dgn", "auto", asked);
      assertEquals("> [photo] What?\n\n" + Dialogue.printable(answer), lastScreen().transcript);
      chat.unload();
      chat.send("see.dgn", "auto", text("Why?"));
      assertContains(lastScreen().transcript, "> Why?");
    }
  }

  @Test
  public void theBenchmarkSaysWhereTheOperatorsRan() {
    for (String backend : Arrays.asList("cpu", "npu")) {
      Map<String, Object> report = new Benchmark(shelf, "stateful.dgn", backend, 3, 1).run();
      assertEquals(report.toString(), 3L, report.get("runs"));
      assertEquals(Collections.singleton(backend), ((Map<?, ?>) report.get("operators")).keySet());
      assertTrue((Double) ((Map<?, ?>) report.get("seconds")).get("median") > 0);
      assertEquals(true, report.get("made_up_inputs"));
    }
    assertContains((String) new Benchmark(shelf, "positives.dgn", null, -1, 0).run().get("error"), "runs must be");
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
}
