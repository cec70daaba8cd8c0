package dev.dragonet;

/** A kind of processor that can run operators. */
public enum Backend {
  NPU("htp"),
  GPU("gpu"),
  CPU("cpu");

  final String id;

  Backend(String id) {
    this.id = id;
  }

  static Backend withId(String id) {
    for (Backend backend : values()) {
      if (backend.id.equals(id)) {
        return backend;
      }
    }
    throw new DragonetException(DragonetException.Code.INVALID_FILE, "the backend '" + id + "' is unknown");
  }
}
