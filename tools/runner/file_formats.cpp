#include "file_formats.h"

#include <algorithm>

#include "arguments.h"

namespace dragonet::runner {
namespace {

using namespace std::string_view_literals;

struct Signature {
  const char* format;
  std::string_view bytes;
  size_t offset = 0;
};

constexpr Signature kSignatures[] = {
    {"a WAV file", "WAVE", 8},
    {"a WebP photo", "WEBP", 8},
    {"a RIFF file", "RIFF"},
    {"an AIFF file", "AIF", 8},
    {"an IFF file", "FORM"},
    {"an AU file", ".snd"},
    {"a CAF file", "caff"},
    {"an AMR file", "#!AMR"},
    {"a FLAC file", "fLaC"},
    {"an Ogg file", "OggS"},
    {"an MP3 file", "ID3"},
    {"a NIST SPHERE file", "NIST_1A"},
    {"a MIDI file", "MThd"},
    {"an MP4, HEIC or AVIF file", "ftyp", 4},
    {"a Matroska file", "\x1a\x45\xdf\xa3"},
    {"a PNG photo", "\x89PNG"},
    {"a JPEG photo", "JFIF", 6},
    {"a JPEG photo", "Exif", 6},
    {"a JPEG photo", "\xff\xd8\xff"},
    {"a GIF photo", "GIF8"},
    {"a TIFF photo", "II*\0"sv},
    {"a TIFF photo", "MM\0*"sv},
    {"an OpenEXR photo", "v/1\x01"},
    {"a PPM photo", "P6\n"},
    {"a PGM photo", "P5\n"},
    {"a DICOM file", "DICM", 128},
    {"a ZIP archive, as .npz and .pt files are", "PK\x03\x04"},
    {"a gzip file", "\x1f\x8b\x08"},
    {"a bzip2 file", "1AY&SY", 4},
    {"an xz file", "\xfd\x37zXZ"},
    {"a Zstandard file", "\x28\xb5\x2f\xfd"},
    {"a 7z archive", "7z\xbc\xaf"},
    {"a tar archive", "ustar", 257},
    {"an HDF5 file", "\x89HDF"},
    {"a MATLAB file", "MATLAB"},
    {"a Parquet file", "PAR1"},
    {"an Arrow file", "ARROW1"},
    {"an SQLite file", "SQLite"},
    {"a GGUF file", "GGUF"},
    {"a PDF file", "%PDF"},
    {"a pickle", "\x80\x04\x95"},
    {"a pickle", "\x80\x05\x95"},
    {"a pickle", "\x80\x02\x8a\x0a"},
    {"a Dragonet program", "\x89\x44GN"},
    {"text", "\xef\xbb\xbf"},
};
// A tensor's bytes match a shorter signature too often by chance, so a name such as x.raw overrules such a match.
constexpr size_t kSureSignatureBytes = 4;

constexpr std::string_view kSuffixes =
    "wav mp3 flac ogg opus m4a aac aif aiff mp4 mov avi webm jpg jpeg png gif bmp webp tif tiff heic avif ppm pgm "
    "txt csv tsv json xml yaml pt pth pkl pickle pb onnx safetensors h5 mat parquet zip gz";

bool has_suffix(std::string_view path, std::string_view suffix) {
  return path.size() > suffix.size() &&
         equal_ignoring_case(path.substr(path.size() - suffix.size() - 1), cat(".", suffix));
}

bool is_list_of_numbers(std::string_view content) {
  return content.size() >= 8 && content.find_first_not_of("0123456789.+-eE,;[] \t\r\n") == std::string_view::npos &&
         content.find_first_of("0123456789") != std::string_view::npos &&
         content.find_first_of(", \t\n") != std::string_view::npos;
}

bool is_prose(std::string_view content) {
  const auto is_plain = [](char letter) {
    return (letter >= ' ' && letter <= '~') || (letter >= '\t' && letter <= '\r');
  };
  return content.size() >= 16 && std::ranges::all_of(content, is_plain) &&
         content.find_first_of(" \n") != std::string_view::npos;
}

// BMP and safetensors files start with a length, so they are recognised by its high zero bytes.
bool is_bitmap(std::string_view content) {
  return content.starts_with("BM") && content.size() > 10 && content.substr(5, 5) == "\0\0\0\0\0"sv;
}
bool is_safetensors(std::string_view content) { return content.size() > 10 && content.substr(4, 6) == "\0\0\0\0{\""sv; }

}  // namespace

std::string recognised_format(std::string_view path, std::string_view content) {
  const bool is_named_bare = has_suffix(path, "raw") || has_suffix(path, "bin");
  for (const auto& [format, bytes, offset] : kSignatures) {
    const bool counts = bytes.size() >= kSureSignatureBytes || !is_named_bare;
    if (counts && content.size() > offset && content.substr(offset).starts_with(bytes)) return format;
  }
  if (is_safetensors(content)) return "a safetensors file";
  if (is_bitmap(content)) return "a BMP photo";
  if (is_list_of_numbers(content) || (!is_named_bare && is_prose(content))) return "text";
  for (const std::string& suffix : split(kSuffixes, " ")) {
    if (has_suffix(path, suffix)) return cat("a .", suffix, " file");
  }
  return "";
}

}  // namespace dragonet::runner
