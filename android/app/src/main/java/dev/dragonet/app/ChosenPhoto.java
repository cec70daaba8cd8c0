package dev.dragonet.app;

import android.content.ContentResolver;
import android.graphics.Bitmap;
import android.graphics.ColorSpace;
import android.graphics.ImageDecoder;
import android.net.Uri;
import dev.dragonet.Frame;
import dev.dragonet.app.logic.Question;
import java.io.IOException;

/** A photo from the system's picker. ImageDecoder turns it upright. */
final class ChosenPhoto implements Question.Photo {
  // The pixels pass through the Java heap, where a camera's 50 million would not fit.
  private static final double LONGEST_SIDE = 2048;

  private final ContentResolver resolver;
  private final Uri uri;

  ChosenPhoto(ContentResolver resolver, Uri uri) {
    this.resolver = resolver;
    this.uri = uri;
  }

  @Override
  public Frame read() throws IOException {
    Bitmap bitmap;
    try {
      bitmap = ImageDecoder.decodeBitmap(ImageDecoder.createSource(resolver, uri), ChosenPhoto::configure);
    } catch (SecurityException withdrawn) {
      throw new IOException("the app may no longer read it", withdrawn);
    }
    int width = bitmap.getWidth();
    int height = bitmap.getHeight();
    int[] colours = new int[width * height];
    bitmap.getPixels(colours, 0, width, 0, 0, width, height);
    bitmap.recycle();
    return Frame.argb(colours, width, height);
  }

  private static void configure(ImageDecoder decoder, ImageDecoder.ImageInfo info, ImageDecoder.Source source) {
    // By default the pixels lie in the GPU's memory, where getPixels cannot read them.
    decoder.setAllocator(ImageDecoder.ALLOCATOR_SOFTWARE);
    decoder.setTargetColorSpace(ColorSpace.get(ColorSpace.Named.SRGB));
    int longest = Math.max(info.getSize().getWidth(), info.getSize().getHeight());
    decoder.setTargetSampleSize((int) Math.ceil(longest / LONGEST_SIDE));
  }
}
