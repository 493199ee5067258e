// The resize and the tiles of a frame, as in paddleseg_ext/data/scale.py and paddleseg_ext/deploy/tiles.py.
#pragma once

#include <algorithm>
#include <opencv2/imgproc.hpp>
#include <stdexcept>
#include <string>
#include <vector>

// Return the size in a [width, height] node, or an empty size if the node is absent.
inline cv::Size read_size(const cv::FileNode& node) { return node.empty() ? cv::Size() : cv::Size(node[0], node[1]); }

inline std::string format_size(cv::Size size) { return cv::format("%dx%d", size.width, size.height); }

inline cv::Mat resize_image(const cv::Mat& image, cv::Size size) {
  cv::Mat resized;
  cv::resize(image, resized, size, 0, 0, cv::INTER_LINEAR);
  return resized;
}

// The network sees `source`, and its labels are kept in `target`. Both are in the frame's pixels.
struct Tile {
  cv::Rect source;
  cv::Rect target;
};

class Scale {
 public:
  Scale() = default;
  explicit Scale(const cv::FileNode& preprocess)
      : mode_(preprocess["scale_mode"].string()), tile_size_(read_size(preprocess["tile_size"])) {
    for (const cv::FileNode& step : preprocess["transforms"]) {
      if (step["type"].string() == "Padding" || !step["keep_ratio"].empty()) {
        throw std::runtime_error("This program has no Padding and no Resize with keep_ratio, and the model's "
                                 "val_dataset.transforms has one. Export without it.");
      }
    }
    const cv::FileNode transform = preprocess["transforms"][0];  // A resize, or else Normalize. Absent numbers are 0.
    size_ = read_size(transform["target_size"]);
    long_side_ = transform["long_size"].real();
    short_side_ = transform["short_size"].real();
    factor_ = transform["min_scale_factor"].real();
  }

  // Return the size of one input of the network: the resized frame's, or one tile's.
  cv::Size get_network_size(cv::Size frame_size) const {
    const cv::Size size = get_resized_size(frame_size);
    cv::Size limit = tile_size_;
    if (limit.empty()) limit = 1.0 * size.width * size.height > 4096 * 2160 ? cv::Size(2048, 2048) : size;
    return {std::min(size.width, limit.width), std::min(size.height, limit.height)};
  }

  // Return the overlapping tiles of a frame. A frame that runs whole is one tile.
  std::vector<Tile> cut_tiles(cv::Size frame_size) const {
    const cv::Size resized = get_resized_size(frame_size);
    const cv::Size network = get_network_size(frame_size);
    const int width = round_side(1.0 * network.width * frame_size.width / resized.width);
    const int height = round_side(1.0 * network.height * frame_size.height / resized.height);
    std::vector<Tile> tiles;
    for (const Span& row : split_axis(frame_size.height, height)) {
      for (const Span& column : split_axis(frame_size.width, width)) {
        const cv::Rect target(cv::Point(column.start, row.start), cv::Point(column.stop, row.stop));
        tiles.push_back({{column.offset, row.offset, width, height}, target});
      }
    }
    return tiles;
  }

  // Resize bilinearly. With a scale_mode, a side is first halved while it is twice too long, against aliasing.
  cv::Mat resize_frame(cv::Mat frame, cv::Size size) const {
    while (!mode_.empty() && (frame.cols >= 2 * size.width || frame.rows >= 2 * size.height)) {
      const int width = frame.cols >= 2 * size.width ? frame.cols / 2 : frame.cols;
      const int height = frame.rows >= 2 * size.height ? frame.rows / 2 : frame.rows;
      frame = resize_image(frame, {width, height});
    }
    return resize_image(frame, size);
  }

 private:
  // Along one axis, a tile begins at `offset`, and supplies the labels from `start` to `stop`.
  struct Span {
    int offset;
    int start;
    int stop;
  };

  static int round_side(double length) { return std::max(1, cvRound(length)); }

  // Space the fewest tiles evenly that overlap by an eighth. Their targets meet in the middle of the overlap.
  static std::vector<Span> split_axis(int length, int tile_length) {
    const int64_t last_offset = length - tile_length;
    const int step_count = cvCeil(1.0 * last_offset / (tile_length - tile_length / 8));
    std::vector<Span> spans = {{0, 0, length}};
    for (int index = 1; index <= step_count; ++index) {
      const int offset = last_offset * index / step_count;
      const int midpoint = (spans.back().offset + tile_length + offset) / 2;
      spans.back().stop = midpoint;
      spans.push_back({offset, midpoint, length});
    }
    return spans;
  }

  cv::Size get_resized_size(cv::Size frame_size) const {
    if (!size_.empty()) {
      const double aspect_change = frame_size.aspectRatio() / size_.aspectRatio();
      if (mode_ == "field_of_view" && std::max(aspect_change, 1 / aspect_change) > 2) {
        throw std::runtime_error("A frame of " + format_size(frame_size) + " is not the view of the model's " +
                                 format_size(size_) + ": their aspect ratios differ by more than a factor of 2.");
      }
      return size_;
    }
    double factor = factor_ > 0 ? factor_ : 1;
    if (long_side_ > 0) factor = long_side_ / std::max(frame_size.width, frame_size.height);
    if (short_side_ > 0) factor = short_side_ / std::min(frame_size.width, frame_size.height);
    return {round_side(frame_size.width * factor), round_side(frame_size.height * factor)};
  }

  std::string mode_;
  cv::Size tile_size_;
  cv::Size size_;
  double long_side_ = 0;
  double short_side_ = 0;
  double factor_ = 0;
};
