package dev.dragonet;

import static dev.dragonet.Fixtures.ANSWER;
import static dev.dragonet.Fixtures.LLAMA;
import static dev.dragonet.Fixtures.QUESTION;
import static dev.dragonet.Fixtures.assertContains;
import static dev.dragonet.Fixtures.assertFails;
import static dev.dragonet.Fixtures.inThreads;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNotEquals;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.io.File;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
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
  public void saysWhichVariantRunsOnceItsProgramIsClosed() {
    try (LanguageModel other = model.conversation()) {
      model.close();
      assertEquals("cpu", other.getTarget());
      assertTrue(other.getSkipped().isEmpty());
    }
  }

  @Test
  public void nulAndEmojiSurviveJni() {
    assertContains(model.detokenize(model.tokenize("é\0 🐉")), "é\0 🐉");
  }

  @Test
  public void aSeedRepeatsAReply() {
    Sampling seeded = new Sampling().temperature(1).seed(3).topK(50).topP(0.95).repetitionPenalty(1.1).maxNewTokens(8);
    String reply = model.generate("a", seeded, piece -> {}).getText();
    assertEquals(reply, model.generate("a", seeded, piece -> {}).getText());
    assertNotEquals(reply, model.generate("a", seeded.seed(4), piece -> {}).getText());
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
  public void anInterruptedThreadDoesNotComputeItsPrompt() {
    Thread.currentThread().interrupt();
    Reply reply = ask(piece -> {});
    assertTrue(Thread.interrupted());
    assertEquals(Reply.StopReason.CANCELLED, reply.getStopReason());
    assertEquals(0, reply.getNewTokens());
  }

  @Test
  public void theTemplateGetsToolsVariablesAndABegunReply() {
    Map<String, Object> tool = Collections.singletonMap("name", Arrays.asList("é\"\n", 1, 2.5, true, null));
    List<Message> chat = Arrays.asList(Message.tool("7").with("name", tool), Message.assistant("it"));
    ChatOptions options = new ChatOptions().tools(Collections.singletonList(tool)).variable("bos_token", "first");
    String written = "{'name': ['é\"\\n', 1, 2.5, True, None]}";
    String prompt = model.detokenize(model.tokenize(chat, options));
    assertTrue(prompt, prompt.startsWith("first[" + written + "]") && prompt.endsWith("assistant\nit"));
    assertContains(prompt, "tool\n" + written + "7");
    assertContains(model.detokenize(model.tokenize(CHAT, new ChatOptions().tools("[{\"a\": 1}]"))), "[{'a': 1}]");
    assertEquals("a", model.detokenize(model.tokenize("a", false)));
    assertFails("not JSON", () -> model.tokenize(CHAT, new ChatOptions().tools("[")));
    assertFails("not a finite number", () -> model.tokenize(CHAT, new ChatOptions().variable("a", this)));
  }

  @Test
  public void aReplyEndsAtAStopStringAndFollowsItsBiases() {
    String last = ANSWER.substring(ANSWER.offsetByCodePoints(ANSWER.length(), -2));
    Reply reply = model.generate(CHAT, new Sampling().minP(1).stop(last), piece -> {});
    assertEquals(ANSWER.substring(0, ANSWER.indexOf(last)), reply.getText());
    assertEquals(Reply.StopReason.STOP_STRING, reply.getStopReason());
    int[] letters = model.tokenize("x~", false);
    Sampling biased = new Sampling().logitBias(letters[0], 99).logitBias(letters[1], 200).maxNewTokens(2);
    assertEquals("~~", model.generate(CHAT, biased, piece -> {}).getText());
    assertEquals(
        "xx", model.generate(CHAT, biased.logitBias(letters[1], Double.NEGATIVE_INFINITY), piece -> {}).getText());
  }

  @Test
  public void aReplyFollowsItsSchemaOrRegex() {
    String digits = model.generate(CHAT, new Sampling().regex("\\d{3}é").seed(1), piece -> {}).getText();
    assertTrue(digits, digits.matches("\\d{3}é"));
    assertEquals("17", model.generate(CHAT, new Sampling().jsonSchema("{\"enum\": [17]}"), piece -> {}).getText());
    assertFails("contains", () -> model.generate(CHAT, new Sampling().jsonSchema("{\"contains\": {}}"), piece -> {}));
  }

  @Test
  public void aSavedConversationContinues() throws Exception {
    File file = File.createTempFile("conversation", null);
    Sampling sampling = new Sampling().temperature(0).maxNewTokens(8);
    assertFails("not a saved conversation", () -> model.conversation(file));
    try (LanguageModel talk = model.conversation()) {
      talk.generate(CHAT, sampling, piece -> {});
      talk.saveConversation(file);
    }
    try (LanguageModel talk = model.conversation(file)) {
      assertEquals(ANSWER, talk.getMessages().get(1).getContent());
      Reply reply = talk.generate(talk.getMessages().subList(0, 1), sampling, piece -> {});
      assertEquals(ANSWER, reply.getText());
      assertEquals(reply.getPromptTokens() - 1, reply.getReusedTokens());
    }
    assertThrows(IllegalStateException.class, () -> ask(piece -> model.saveConversation(file)));
    assertTrue(file.delete());
  }

  @Test
  public void aLongChatLosesItsOldestMessages() {
    List<Message> chat = Collections.nCopies(50, Message.user(QUESTION));
    assertFails("context", () -> model.generate(chat, new Sampling(), piece -> {}));
    Reply reply = model.generate(chat, new Sampling().dropOldest(true).maxNewTokens(2), piece -> {});
    assertEquals(51, reply.getDroppedMessages() + model.getMessages().size());
    assertFails("no adapter 'a'", () -> model.generate(CHAT, new Sampling().adapter("a"), piece -> {}));
  }

  @Test
  public void aToolIsCalledAfterAThought() {
    String arguments = "{\"a\": [1, -2.5, true, null, {\"b\": \"\\n\"}]}";
    ChatOptions options = new ChatOptions()
                              .variable("thinks", true)
                              .tools("[{\"name\": \"f\", \"parameters\": {\"const\": " + arguments + "}}]");
    try (LanguageModel caller = LanguageModel.load(new File(System.getProperty("caller")))) {
      Map<Reply.Kind, String> parts = new EnumMap<>(Reply.Kind.class);
      Reply reply = caller.chat(CHAT, options, new Sampling().toolChoice("f").seed(0),
          (kind, piece) -> parts.merge(kind, piece, String::concat));
      assertContains(parts.get(Reply.Kind.MARKUP), "</think>");
      assertContains(parts.get(Reply.Kind.TOOL_CALL), "<tool_call>");
      ToolCall call = reply.getToolCalls().get(0);
      assertEquals("f", call.getName());
      assertEquals(
          Arrays.asList(1L, -2.5, true, null, Collections.singletonMap("b", "\n")), call.getArguments().get("a"));
      List<Message> chat = Arrays.asList(CHAT.get(0), reply.getMessage(), Message.tool("7"));
      assertContains(caller.detokenize(caller.tokenize(chat)), arguments);
    }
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
