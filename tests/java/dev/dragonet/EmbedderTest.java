package dev.dragonet;

import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.io.File;
import java.util.Arrays;
import org.junit.Test;

public class EmbedderTest {
  private static final File FILE = new File(System.getProperty("embedder"));
  private static final String TEXT = "the\0 caf\u00e9 \ud83d\udc09";

  @Test
  public void givesTheVectorsThatPythonDoes() {
    try (Embedder embedder = Embedder.load(FILE)) {
      String[] expected = System.getProperty("vector").split(",");
      float[][] vectors = embedder.embed(Arrays.asList("", TEXT), "query");
      assertEquals(expected.length, embedder.getWidth());
      assertEquals("cpu", embedder.getTarget());
      assertTrue(embedder.getSkipped().isEmpty());
      assertEquals(36, embedder.getMaxTokens());
      for (int i = 0; i < expected.length; i++) {
        assertEquals(Float.parseFloat(expected[i]), vectors[1][i], 1e-6);
      }
      assertArrayEquals(vectors[1], embedder.embedWithPrompt(Arrays.asList(TEXT), "the query: ")[0], 0);
      assertArrayEquals(embedder.embed(TEXT), embedder.embed(Arrays.asList(TEXT), "passage")[0], 0);
      assertEquals(0, embedder.embed(Arrays.asList()).length);
    }
  }

  @Test
  public void refusesWhatItCannotDo() {
    Embedder embedder = Embedder.load(FILE);
    Exception unknown = assertThrows(DragonetException.class, () -> embedder.embed(Arrays.asList("a"), "other"));
    assertTrue(unknown.getMessage().contains("no prompt named 'other'"));
    embedder.close();
    assertThrows(IllegalStateException.class, () -> embedder.embed("a"));
    assertThrows(DragonetException.class, () -> Embedder.load(new File(System.getProperty("llama"))));
  }
}
