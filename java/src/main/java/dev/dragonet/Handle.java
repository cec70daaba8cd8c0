package dev.dragonet;

import java.lang.ref.PhantomReference;
import java.lang.ref.Reference;
import java.lang.ref.ReferenceQueue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.LongConsumer;
import java.util.function.LongFunction;

/** A native object, which is freed once it has been closed and the last call on it has ended. */
final class Handle extends PhantomReference<Object> {
  // Android has Cleaner only from API level 33.
  private static final ReferenceQueue<Object> ABANDONED = new ReferenceQueue<>();
  private static final Set<Handle> LIVE = ConcurrentHashMap.newKeySet();

  private final String kind;
  private final long pointer;
  private final LongConsumer free;
  private Object memory;
  private int calls;
  private boolean closed;

  /** {@code memory} is what the native object reads, and is kept from the garbage collector. It may be null. */
  Handle(Object owner, String kind, long pointer, LongConsumer free, Object memory) {
    super(owner, ABANDONED);
    this.kind = kind;
    this.pointer = pointer;
    this.free = free;
    this.memory = memory;
    LIVE.add(this);
    for (Reference<?> abandoned; (abandoned = ABANDONED.poll()) != null;) {
      ((Handle) abandoned).close();
    }
  }

  <T> T call(LongFunction<T> action) {
    synchronized (this) {
      if (closed) {
        throw new IllegalStateException("the " + kind + " has been closed");
      }
      calls++;
    }
    try {
      return action.apply(pointer);
    } finally {
      synchronized (this) {
        calls--;
        freeIfUnused();
      }
    }
  }

  void run(LongConsumer action) {
    call(pointer -> {
      action.accept(pointer);
      return null;
    });
  }

  /** The result is valid only within a call. */
  synchronized Object memory() {
    return memory;
  }

  synchronized void close() {
    closed = true;
    freeIfUnused();
  }

  private void freeIfUnused() {
    if (closed && calls == 0 && LIVE.remove(this)) {
      free.accept(pointer);
      memory = null;
    }
  }
}
