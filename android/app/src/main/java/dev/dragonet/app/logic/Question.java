package dev.dragonet.app.logic;

import dev.dragonet.Frame;
import java.io.IOException;

/** What the user sends in one turn of a chat. */
public final class Question {
  /** A chosen photo. The chat's thread reads it, since decoding is slow. */
  public interface Photo {
    Frame read() throws IOException;
  }

  public final String text;
  /** The photo is null if the user has chosen none. */
  public final Photo photo;
  final boolean offersTools;

  public Question(String text, Photo photo, boolean offersTools) {
    this.text = text;
    this.photo = photo;
    this.offersTools = offersTools;
  }

  boolean isBlank() {
    return photo == null && text.trim().isEmpty();
  }

  Frame[] readPhotos() {
    try {
      return photo == null ? new Frame[0] : new Frame[] {photo.read()};
    } catch (IOException failure) {
      throw Shelf.invalid("cannot read the photo (" + failure.getMessage() + "); choose another");
    }
  }

  /** Returns the question as the transcript shows it. */
  @Override
  public String toString() {
    return "> " + (photo != null ? "[photo] " : "") + text;
  }
}
