package dev.dragonet;

import static dev.dragonet.Fixtures.POSITIVES;
import static dev.dragonet.Fixtures.STATEFUL;
import static dev.dragonet.Fixtures.assertFails;
import static dev.dragonet.Fixtures.inThreads;
import static java.util.Collections.singleton;
import static java.util.Collections.singletonList;
import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.io.File;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.TemporaryFolder;

public final class ProgramTest {
  private static final Tensor X = Tensor.of(new float[] {0, 1, 2, 3, 4, 5}, 2, 3);

  @Rule public final TemporaryFolder folder = new TemporaryFolder();

  private static void assertTotal(int runs, List<Tensor> outputs) {
    float[] total = {1, 1 + runs, 1 + 2 * runs, 1 + 3 * runs, 1 + 4 * runs, 1 + 5 * runs};
    assertArrayEquals(total, outputs.get(0).toFloatArray(), 0);
    assertArrayEquals(new long[] {2, 3}, outputs.get(0).getShape());
  }

  @Test
  public void enforcesTheMemoryAndLoopLimits() {
    try (Program program = Program.load(STATEFUL, new LoadOptions().maxMemory(10))) {
      assertFails("the limit is 10", program::newSession);
    }
    try (Program program = Program.load(Fixtures.LOOP, new LoadOptions().maxLoopRounds(3))) {
      assertFails("after 3 rounds", () -> program.run(Tensor.of(new float[] {1e9f, 0, 0}, 3)));
    }
  }

  @Test
  public void runsOnTheCpuAndTheEmulatedNpu() {
    for (Backend backend : new Backend[] {Backend.CPU, Backend.NPU}) {
      LoadOptions options = new LoadOptions().backend(backend);
      try (Program program = Program.load(STATEFUL, options); Session other = program.newSession()) {
        assertEquals(backend == Backend.NPU, program.isEmulated());
        assertEquals(backend, program.getPlacement().get(0).getBackend());
        assertTotal(1, program.run(X));
        assertTotal(2, program.run(X));
        RunOptions profiled = new RunOptions().profiling(RunOptions.Profiling.BASIC);
        assertTotal(1, other.run(singletonList(X), profiled.performance(RunOptions.Performance.BURST)));
        assertTrue(other.getProfile().stream().anyMatch(step -> step.getBackend() == backend));
        program.reset();
        assertTotal(1, program.run(X));
      }
    }
  }

  @Test
  public void describesItself() {
    try (Program program = Program.load(STATEFUL)) {
      assertEquals("cpu", program.getTarget());
      assertEquals(singleton("SM8650"), program.getSkipped().keySet());
      assertEquals("x: FLOAT32[2, 3]", program.getMethod("forward").getInputs().get(0).toString());
      assertFalse(program.isLanguageModel());
    }
  }

  @Test
  public void takesADefaultCacheFolderAndKeepsEveryOtherOption() throws IllegalAccessException {
    LoadOptions given = new LoadOptions().target("cpu").backend(Backend.CPU).qnnPath(new File("qnn")).threads(3);
    given.verify(false).onlinePrepare(true).maxMemory(5).maxLoopRounds(6).selfTest(LoadOptions.SelfTest.NEVER);
    given.kernelLibrary(new File("kernels")).runOptions(new RunOptions().performance(RunOptions.Performance.NO_VOTE));
    LoadOptions copy = given.withDefaultCacheDir(new File("app"));
    for (java.lang.reflect.Field field : LoadOptions.class.getDeclaredFields()) {
      field.setAccessible(true);
      assertEquals(field.getName(), field.getName().equals("cacheDir") ? "app" : field.get(given), field.get(copy));
    }
    assertArrayEquals(Native.cString(""), given.texts()[2]);
    given.cacheDir(new File("own"));
    assertArrayEquals(Native.cString("own"), given.withDefaultCacheDir(new File("app")).texts()[2]);
  }

  @Test
  public void cachesInAnAndroidAppsOwnFolder() {
    String machine = System.setProperty("java.vm.name", "Dalvik");
    try {
      assertArrayEquals(
          Native.cString(System.getProperty("java.io.tmpdir") + "/dragonet"), new LoadOptions().texts()[2]);
    } finally {
      System.setProperty("java.vm.name", machine);
    }
  }

  @Test
  public void givesOutputsWhoseShapesVary() {
    try (Program program = Program.load(POSITIVES)) {
      assertArrayEquals(new long[] {-1}, program.getMethod("forward").getInputs().get(0).getShape());
      assertArrayEquals(new long[] {8}, program.getMethod("forward").getExamples().get(0).getShape());
      assertArrayEquals(new float[] {2, 6}, program.run(Tensor.of(new float[] {1, -2, 3}, 3)).get(0).toFloatArray(), 0);
      assertEquals(0, program.run(Tensor.of(new float[] {-1, -2}, 2)).get(0).getElementCount());
    }
  }

  @Test
  public void readsAndWritesTheCallersMemory() {
    ByteBuffer both = ByteBuffer.allocateDirect(53).order(ByteOrder.nativeOrder()).putInt(0);
    Tensor x = Tensor.wrap(both, DType.FLOAT32, 2, 3);
    Tensor y = Tensor.wrap(both.put(X.getBuffer()), DType.FLOAT32, 2, 3);
    try (Program program = Program.load(STATEFUL)) {
      program.run(singletonList(x), singletonList(y), new RunOptions());
      assertTotal(1, singletonList(y));
      assertFails("not aligned", () -> program.run(Tensor.wrap(both.put((byte) 0), DType.FLOAT32, 2, 3)));
    }
  }

  @Test
  public void loadsFromBuffersWhichItKeeps() throws Exception {
    byte[] bytes = Files.readAllBytes(STATEFUL.toPath());
    Session session;
    try (Program program = Program.load(ByteBuffer.wrap(bytes), new LoadOptions())) {
      session = program.newSession();
    }
    System.gc();
    assertTotal(1, session.run(X));
    session.close();
    bytes[bytes.length / 2] ^= 1;
    assertEquals(DragonetException.Code.INVALID_FILE,
        assertFails("cannot load", () -> Program.load(ByteBuffer.wrap(bytes), new LoadOptions())).getCode());
    assertFails("cannot load", () -> Program.load(ByteBuffer.allocateDirect(0), new LoadOptions()));
  }

  @Test
  public void takesNamesBeyondTheBasicPlane() throws Exception {
    File copy = Files.copy(STATEFUL.toPath(), new File(folder.getRoot(), "é 🐉.dgn").toPath()).toFile();
    try (Program program = Program.load(copy)) {
      assertTotal(1, program.run(X));
    }
    assertFails("no 🐉.dgn", () -> Program.load(new File("no 🐉.dgn")));
  }

  @Test
  public void throwsTheNativeMessageAndKeepsItsState() {
    assertFails("SM8650", () -> Program.load(STATEFUL, new LoadOptions().target("SM8750")));
    assertFails("gpu", () -> Program.load(STATEFUL, new LoadOptions().backend(Backend.GPU)));
    assertFails("cannot load", () -> Program.load(-1, 0, -1, new LoadOptions()));
    try (Program program = Program.load(STATEFUL)) {
      List<Tensor> inputs = singletonList(X);
      assertFails("[2, 3]", () -> program.run(Tensor.allocate(DType.FLOAT32, 3, 2)));
      assertFails("int64", () -> program.run(Tensor.allocate(DType.INT64, 2, 3)));
      assertFails("1 input", () -> program.run(X, X));
      assertFails("it has forward", () -> program.run(inputs, new RunOptions().method("backward")));
      assertFails("24 bytes", () -> program.run(inputs, singletonList(Tensor.of(new float[1])), new RunOptions()));
      assertFails("its own tensor", () -> program.run(inputs, inputs, new RunOptions()));
      assertThrows(NullPointerException.class, () -> program.run((Tensor) null));
      assertTotal(1, program.run(X));
    }
  }

  @Test
  public void threadsTakeTurns() throws Exception {
    try (Program program = Program.load(STATEFUL)) {
      inThreads(8, () -> {
        try (Session own = program.newSession()) {
          for (int run = 1; run <= 50; run++) {
            program.run(X);
            assertTotal(run, own.run(X));
          }
        }
        return null;
      });
      assertTotal(401, program.run(X));
    }
  }

  @Test
  public void anyThreadMayCloseAtAnyTime() throws Exception {
    for (int round = 0; round < 20; round++) {
      Program program = Program.load(STATEFUL);
      AtomicInteger runs = new AtomicInteger();
      inThreads(4, () -> assertThrows(IllegalStateException.class, () -> {
        while (program.run(X).size() == 1) {
          if (runs.incrementAndGet() >= 30) {
            program.close();
          }
        }
      }));
      assertThrows(IllegalStateException.class, program::getPlacement);
      assertThrows(IllegalStateException.class, program::newSession);
    }
  }
}
