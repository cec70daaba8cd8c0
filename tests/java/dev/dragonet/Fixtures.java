package dev.dragonet;

import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.io.File;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.junit.function.ThrowingRunnable;

/** The programs of tests/files, and the properties that test_java.py sets. */
public final class Fixtures {
  /** Adds its [2, 3] input to a total that starts at 1, and gives the total. For SM8650 and the CPU. */
  public static final File STATEFUL = saved("stateful.dgn");
  /** Gives twice the positive elements of a vector of up to 16. */
  public static final File POSITIVES = saved("positives.dgn");
  /** Halves three floats until they are small. */
  public static final File LOOP = saved("loop.dgn");
  public static final File LLAMA = new File(System.getProperty("llama"));
  /** The first 8 tokens of the reply that `transformers` gives to QUESTION. */
  public static final String ANSWER = System.getenv("ANSWER");
  public static final String QUESTION = "the dragon";

  private Fixtures() {}

  private static File saved(String name) {
    return new File(System.getProperty("saved"), name);
  }

  public static void assertContains(String text, String part) {
    assertTrue(text, text.contains(part));
  }

  static DragonetException assertFails(String words, ThrowingRunnable action) {
    DragonetException failure = assertThrows(DragonetException.class, action);
    assertContains(failure.getMessage(), words);
    return failure;
  }

  static <T> List<T> inThreads(int count, Callable<T> task) throws Exception {
    ExecutorService threads = Executors.newFixedThreadPool(count);
    List<T> results = new ArrayList<>();
    for (Future<T> result : threads.invokeAll(Collections.nCopies(count, task))) {
      results.add(result.get());
    }
    threads.shutdown();
    return results;
  }
}
