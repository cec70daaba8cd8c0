package dev.dragonet;

import static dev.dragonet.Fixtures.ANSWER;
import static dev.dragonet.Fixtures.LLAMA;
import static dev.dragonet.Fixtures.QUESTION;
import static dev.dragonet.Fixtures.assertContains;
import static dev.dragonet.Fixtures.assertFails;
import static dev.dragonet.Fixtures.inThreads;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.function.Consumer;
import org.junit.After;
import org.junit.Test;

public final class LanguageModelTest {
  private static final List<Message> CHAT = Collections.singletonList(Message.user(QUESTION));

  private final LanguageModel model = LanguageModel.load(LLAMA);

  private Reply ask(Consumer<String> listener) {
    return model.generate(CHAT, new Sampling().temperature(0).maxNewTokens(8), listener);
  }

  @After
  public void close() {
    model.close();
  }

  @Test
  public void streamsWhatTransformersWrites() {
    List<String> pieces = new ArrayList<>();
    Reply reply = ask(pieces::add);
    assertEquals(ANSWER, reply.getText());
    assertEquals(ANSWER, String.join("", pieces));
    assertEquals(8, reply.getNewTokens());
    assertEquals(Reply.StopReason.MAX_NEW_TOKENS, reply.getStopReason());
    assertEquals(reply.getPromptTokens() - 1, ask(piece -> {}).getReusedTokens());
  }

  @Test
  public void textCrossesWhole() {
    assertContains(model.detokenize(model.tokenize("é\0 🐉")), "é\0 🐉");
  }

  @Test
  public void aSeedRepeatsAReply() {
    Sampling seeded = new Sampling().seed(3).topK(50).topP(0.95).repetitionPenalty(1.1).maxNewTokens(8);
    assertEquals(
        model.generate("a", seeded, piece -> {}).getText(), model.generate("a", seeded, piece -> {}).getText());
  }

  @Test
  public void aFileThatCannotSpeculateTakesAPassForEachToken() {
    Reply reply = model.generate(CHAT, new Sampling().temperature(0).maxNewTokens(8).speculate(true), piece -> {});
    assertEquals(ANSWER, reply.getText());
    assertEquals(8, reply.getPasses());
  }

  @Test
  public void aStopEndsOnlyTheRepliesBeforeIt() {
    Reply stopped = ask(piece -> model.stop());
    assertEquals(Reply.StopReason.CANCELLED, stopped.getStopReason());
    assertEquals(1, stopped.getNewTokens());
    assertEquals(1, ask(piece -> Thread.currentThread().interrupt()).getNewTokens());
    assertTrue(Thread.interrupted());
    assertEquals(ANSWER, ask(piece -> {}).getText());
  }

  @Test
  public void aListenerMayThrowTokenizeAndClose() {
    assertThrows(NumberFormatException.class, () -> ask(piece -> Integer.parseInt("")));
    assertThrows(IllegalStateException.class, () -> ask(piece -> ask(inner -> {})));
    assertEquals(ANSWER, ask(model::tokenize).getText());
    assertEquals(Reply.StopReason.CANCELLED, ask(piece -> model.close()).getStopReason());
    assertThrows(IllegalStateException.class, () -> ask(piece -> {}));
  }

  @Test
  public void threadsTakeTurns() throws Exception {
    assertEquals(Collections.nCopies(4, ANSWER), inThreads(4, () -> ask(piece -> {}).getText()));
  }

  @Test
  public void namesWhatIsWrong() {
    assertFails("not a language model", () -> LanguageModel.load(Fixtures.STATEFUL));
    assertFails("context", () -> model.generate(new int[model.getContext() + 1], new Sampling(), piece -> {}));
    assertFails("temperature", () -> model.generate(CHAT, new Sampling().temperature(-1), piece -> {}));
    assertFails("vocabulary", () -> model.detokenize(new int[] {-1}));
  }
}
