#include "formats.h"

#include <fcntl.h>
#include <regex.h>
#include <unistd.h>

#include <algorithm>
#include <initializer_list>

#include "view.h"

namespace dry_run {
namespace {

using namespace std::string_view_literals;

class Pattern {
 public:
  explicit Pattern(const std::string& text) { regcomp(&compiled_, text.c_str(), REG_EXTENDED | REG_ICASE | REG_NOSUB); }
  bool is_in(const std::string& text) const { return regexec(&compiled_, text.c_str(), 0, nullptr, 0) == 0; }

 private:
  regex_t compiled_;
};

bool starts_with_any(std::string_view head, std::initializer_list<std::string_view> beginnings) {
  return std::any_of(beginnings.begin(), beginnings.end(), [&](auto one) { return head.starts_with(one); });
}

bool has_any(std::string_view head, std::initializer_list<std::string_view> parts) {
  return std::any_of(parts.begin(), parts.end(), [&](auto one) { return head.find(one) != head.npos; });
}

// The format begins with the length of a JSON header. A long header comes in a write of its own.
bool is_safetensors(std::string_view head) {
  return head.size() >= 8 && head.substr(4, 4) == "\0\0\0\0"sv && (head.size() == 8 || head[8] == '{');
}

bool is_pickle_of_arrays(std::string_view head) {
  constexpr auto kOldTorchFormat = "\x8a\x0al\xfc\x9c\x46\xf9 j\xa8P\x19"sv;
  return head.starts_with('\x80') &&
         has_any(head, {kOldTorchFormat, "_rebuild_", "torch.storage", "core.multiarray", "core.numeric", "joblib."});
}

bool is_archive(std::string_view head) {
  const bool is_tar = head.size() > 262 && head.substr(257, 5) == "ustar";
  return is_tar || starts_with_any(head, {"\x1f\x8b", "\x28\xb5\x2f\xfd", "\xfd\x37zXZ", "BZh9", "\x04\x22\x4d\x18"});
}

}  // namespace

FileKind kind_by_name(const std::string& path) {
  static const std::string kTensors =
      "\\.(pt|pth|pt2|ptl|ckpt|safetensors|gguf|distcp|bin|npy|npz|onnx|onnx_data|h5|hdf5|keras|msgpack|nemo|pdparams)";
  static const Pattern weights(kTensors + "$|\\.metadata$|(\\.|^model_)index\\.json$" +
                               "|^(latest|last_checkpoint|latest_checkpoint.*\\.txt|checkpoint)$");
  static const Pattern weights_with_suffix(kTensors + "[._~-]|\\.metadata\\.");  // model.pt.tmp, model.pth.tar
  static const Pattern log_suffix(
      "\\.(log|out|err|txt|csv|tsv|jsonl|xml|html|md|ipynb|png|jpe?g|gif|svg|pdf|mp4|wav|xlsx|wandb|memprof|pyc|lock"
      "|prof|db|sqlite3?)(\\.[0-9]+|\\.gz|-wal|-shm|-journal)?$|tfevents|\\.trace\\.json|^\\.(coverage|memprof-)");
  static const Pattern companion(
      "(config|state|meta(data)?|tokens(_map)?|^modules|^params)\\.json$|^(tokenizer|vocab|chat_template)[._]"
      "|^merges\\.txt$|^readme\\.md$|\\.model$");
  static const Pattern log_word(
      "(^|[._-])(logs?|metrics?|results?|reports?|history|summary|stdout|stderr|hparams)([._-]|$)");

  const std::string name = name_of(path);
  if (weights.is_in(name)) return FileKind::kWeights;
  if (companion.is_in(name)) return FileKind::kCompanion;
  if (log_suffix.is_in(name)) return FileKind::kLog;
  if (weights_with_suffix.is_in(name)) return FileKind::kWeights;
  return log_word.is_in(name) ? FileKind::kLog : FileKind::kOther;
}

bool is_numbered_folder(const std::string& name) {
  static const Pattern numbered("^(\\.?tmp[._-])?(checkpoint|ckpt|(global_?)?step|epoch|iter(ation)?)s?[_=-]?[0-9]");
  return numbered.is_in(name);
}

bool is_download(const std::string& path) {
  static const Pattern download(
      "/(models|datasets)--[^/]+/(blobs|\\.no_exist)/|/hub/blobs/|/hub/checkpoints/[^/]+\\.partial$");
  return download.is_in(path);
}

bool is_unfinished_download(const std::string& path) {
  return is_download(path) && (path.ends_with(".incomplete") || path.ends_with(".partial"));
}

bool looks_like_weights(std::string_view head, const std::string& path) {
  if (is_pickle_of_arrays(head) || starts_with_any(head, {"\x93NUMPY", "\x89HDF", "GGUF"})) return true;
  if (head.size() > 8 && is_safetensors(head) && head.substr(9).starts_with('"')) return true;
  const bool is_zip = head.starts_with("PK\3\4");
  if (is_zip && has_any(head, {"/data.pkl"})) return true;
  if (!is_zip && !is_archive(head) && !is_unknown_binary(head)) return false;

  // The content could be anything, so the name decides.
  static const Pattern speaks_of_weights("(model|weight|checkpoint|ckpt|state|optim)[^/]*(/[^/]*)?$");
  static const Pattern is_package("\\.(whl|jar|docx|pptx)$");
  if (kind_by_name(path) == FileKind::kLog || is_package.is_in(path)) return false;
  return is_zip || is_archive(head) || is_safetensors(head) || speaks_of_weights.is_in(path);
}

bool is_unknown_binary(std::string_view head) {
  if (starts_with_any(head, {"\177ELF", "!<arch>", "\x89PNG", "\xff\xd8\xff", "GIF8", "%PDF", "SQLite", "RIFF"}))
    return false;
  if (starts_with_any(head, {"\xff\xfe", "\xfe\xff"})) return false;  // text in UTF-16
  const auto is_control = [](unsigned char letter) { return letter < '\a'; };
  return head.starts_with('\x80') || std::any_of(head.begin(), head.end(), is_control);
}

std::string head_of(const std::string& stored, size_t bytes) {
  std::string head(bytes, '\0');
  const int descriptor = open(stored.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  head.resize(std::max<ssize_t>(read(descriptor, head.data(), bytes), 0));
  close(descriptor);
  return head;
}

}  // namespace dry_run
