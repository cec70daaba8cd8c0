package dev.dragonet;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;

/** What was said in a recording. Times are in seconds. */
public final class Transcript {
  /** A sentence or a part of one, with its place in the recording. */
  public static final class Segment {
    private final double start;
    private final double end;
    private final String text;

    private Segment(double start, double end, String text) {
      this.start = start;
      this.end = end;
      this.text = text;
    }

    /** {@code fields} is what Native.segments gives. */
    static List<Segment> from(byte[][] fields) {
      List<Segment> segments = new ArrayList<>();
      for (int i = 0; i < fields.length; i += 3) {
        segments.add(new Segment(seconds(fields[i]), seconds(fields[i + 1]), Native.text(fields[i + 2])));
      }
      return segments;
    }

    /** Returns the time at which the segment starts. */
    public double getStart() {
      return start;
    }

    /** Returns the time at which the segment ends. */
    public double getEnd() {
      return end;
    }

    /** Returns what was said in the segment. */
    public String getText() {
      return text;
    }

    @Override
    public String toString() {
      return text;
    }
  }

  private final String text;
  private final String language;
  private final double duration;
  private final List<Segment> segments;

  /** {@code fields} is what Native.transcript gives. */
  Transcript(byte[][] fields, List<Segment> segments) {
    text = Native.text(fields[0]);
    language = fields[1].length == 0 ? null : Native.text(fields[1]);
    duration = seconds(fields[2]);
    this.segments = Collections.unmodifiableList(segments);
  }

  /** Returns everything that was said. */
  public String getText() {
    return text;
  }

  /** Returns a code such as "de", or null if there was no speech to detect the language in. */
  public String getLanguage() {
    return language;
  }

  /** Returns the length of the recording. */
  public double getDuration() {
    return duration;
  }

  /** Returns the segments in order. */
  public List<Segment> getSegments() {
    return segments;
  }

  @Override
  public String toString() {
    return text;
  }

  private static double seconds(byte[] microseconds) {
    return Long.parseLong(Native.text(microseconds)) / 1e6;
  }
}
