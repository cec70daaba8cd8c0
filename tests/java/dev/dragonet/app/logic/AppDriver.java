package dev.dragonet.app.logic;

import dev.dragonet.Sampling;
import java.io.File;
import java.time.ZonedDateTime;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;

/** Runs the app's benchmark or chat from a command line, so that test_front_ends.py can compare it with the others. */
public final class AppDriver {
  private AppDriver() {}

  /** Takes "bench FILE RUNS", which saves the report beside the file, or "chat FILE REGEX", which prints the screen. */
  public static void main(String[] words) throws InterruptedException {
    File model = new File(words[1]);
    Shelf shelf = new Shelf(model.getParentFile(), new File("cache"));
    if (words[0].equals("bench")) {
      new Benchmark(shelf, model.getName(), "cpu", Integer.parseInt(words[2]), 1).runAndSave();
      return;
    }
    BlockingQueue<Chat.Screen> screens = new LinkedBlockingQueue<>();
    Tools tools = new Tools(ZonedDateTime::now, () -> 0);
    try (Chat chat = new Chat(shelf, () -> new Sampling().regex(words[2]), tools, screens::add)) {
      chat.send(model.getName(), "cpu", new Question("hi", null, false));
      Chat.Screen screen = screens.take();
      while (screen.isBusy) {
        screen = screens.take();
      }
      System.out.print(screen.transcript + "\n" + screen.status);
    }
  }
}
