// The warp of the second sensor onto the RGB pixels, as in paddleseg_ext/data/registration/warp.py.
#pragma once

#include "scale.hpp"

// Return the 3x3 matrix in a node of nested lists, or the identity if the node is absent.
inline cv::Matx33d read_matrix(const cv::FileNode& node) {
  cv::Matx33d matrix = cv::Matx33d::eye();
  for (int index = 0; index < 9 && !node.empty(); ++index) matrix.val[index] = node[index / 3][index % 3].real();
  return matrix;
}

inline cv::Point2d transform_point(const cv::Matx33d& matrix, cv::Point2d point) {
  const cv::Vec3d result = matrix * cv::Vec3d(point.x, point.y, 1);
  return {result[0] / result[2], result[1] / result[2]};
}

// Return the position of `point` after its image is resized from `source` to `target`.
inline cv::Point2d resize_point(cv::Point2d point, cv::Size source, cv::Size target) {
  return {(point.x + 0.5) * target.width / source.width - 0.5, (point.y + 0.5) * target.height / source.height - 0.5};
}

// Throw if `actual` has another aspect ratio than `expected`, beyond rounding.
inline void check_aspect(cv::Size actual, cv::Size expected, const std::string& name, const std::string& reference) {
  const int shortest_side = std::min({actual.width, actual.height, expected.width, expected.height});
  if (std::abs(actual.aspectRatio() / expected.aspectRatio() - 1) > std::max(0.01, 1.0 / shortest_side)) {
    throw std::runtime_error(name + " is " + format_size(actual) + ", another aspect than " + reference + ", " +
                             format_size(expected) + ".");
  }
}

// OpenCV's pinhole model. An absent node gives a lens without distortion.
class Lens {
 public:
  explicit Lens(const cv::FileNode& node) : matrix_(read_matrix(node["camera_matrix"])), inverse_(matrix_.inv()) {
    for (const cv::FileNode& value : node["distortion_coefficients"]) coefficients_.push_back(value.real());
    coefficients_.resize(14);
    if (coefficients_[12] != 0 || coefficients_[13] != 0) {
      throw std::runtime_error("This program has no tilted-sensor model. Calibrate without cv2.CALIB_TILTED_MODEL.");
    }
  }

  cv::Point2d distort_point(cv::Point2d point) const {
    const auto [x, y] = transform_point(inverse_, point);
    const auto& k = coefficients_;  // k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4
    const double r2 = x * x + y * y;
    const double radial = (1 + r2 * (k[0] + r2 * (k[1] + r2 * k[4]))) / (1 + r2 * (k[5] + r2 * (k[6] + r2 * k[7])));
    const double x_shift = 2 * k[2] * x * y + k[3] * (r2 + 2 * x * x) + r2 * (k[8] + r2 * k[9]);
    const double y_shift = 2 * k[3] * x * y + k[2] * (r2 + 2 * y * y) + r2 * (k[10] + r2 * k[11]);
    return transform_point(matrix_, {x * radial + x_shift, y * radial + y_shift});
  }

  cv::Point2d undistort_point(cv::Point2d point) const {
    cv::Point2d undistorted = point;
    for (int iteration = 0; iteration < 50; ++iteration) {
      const cv::Point2d residual = point - distort_point(undistorted);
      if (!(cv::norm(residual) > 0.001)) break;
      undistorted += residual;
    }
    return undistorted;
  }

 private:
  cv::Matx33d matrix_;
  cv::Matx33d inverse_;
  std::vector<double> coefficients_;
};

class Rig {
 public:
  explicit Rig(const cv::FileNode& node)
      : to_second_(read_matrix(node["homography"]).inv()),
        rgb_size_(read_size(node["rgb_size"])),
        second_size_(read_size(node["second_size"])),
        rgb_lens_(node["rgb_lens"]),
        second_lens_(node["second_lens"]) {}

  // Resample `second` at the pixels of an RGB frame of `size`. Pixels that it does not see are 0.
  cv::Mat warp_second(const cv::Mat& second, cv::Size size) {
    check_aspect(size, rgb_size_, "The image", "the rig's rgb_size");
    check_aspect(second.size(), second_size_, "The second image", "the rig's second_size");
    const cv::Size warp_size = compute_warp_size(size, second.size());
    if (map_.size() != warp_size || mapped_size_ != second.size()) compute_map(warp_size, second.size());
    cv::Mat warped;
    cv::remap(second, warped, map_, cv::noArray(), cv::INTER_LINEAR, cv::BORDER_CONSTANT, 0);
    return resize_image(warped, size);
  }

 private:
  // Return `size`, reduced until a pixel has the area of the second sensor's central pixel, but not below 640x480.
  cv::Size compute_warp_size(cv::Size size, cv::Size second_size) const {
    const cv::Matx33d homography = to_second_.inv();
    const double denominator = (homography * cv::Vec3d(second_size_.width / 2.0, second_size_.height / 2.0, 1))[2];
    const double area_ratio = std::abs(cv::determinant(homography) / std::pow(denominator, 3)) * size.area() /
                              rgb_size_.area() * second_size_.area() / second_size.area();
    const double reduction = std::sqrt(std::min(area_ratio, size.area() / (640.0 * 480)));
    return reduction < 1.25 ? size : cv::Size(cvRound(size.width / reduction), cvRound(size.height / reduction));
  }

  void compute_map(cv::Size size, cv::Size second_size) {
    map_ = cv::Mat_<cv::Point2f>(size, cv::Point2f(-8, -8));
    mapped_size_ = second_size;
    const cv::Rect2d bounds(-0.5, -0.5, second_size.width, second_size.height);
    for (int y = 0; y < size.height; ++y) {
      for (int x = 0; x < size.width; ++x) {
        const cv::Point2d rgb_point = rgb_lens_.undistort_point(resize_point(cv::Point2d(x, y), size, rgb_size_));
        const cv::Point2d undistorted = transform_point(to_second_, rgb_point);
        const cv::Point2d distorted = second_lens_.distort_point(undistorted);
        const cv::Point2d point = resize_point(distorted, second_size_, second_size);
        // A distortion polynomial folds distant points back into the frame, and those fail the round trip.
        if (bounds.contains(point) && cv::norm(second_lens_.undistort_point(distorted) - undistorted) < 2) {
          map_(y, x).x = std::clamp(point.x, 0.0, bounds.width - 1);
          map_(y, x).y = std::clamp(point.y, 0.0, bounds.height - 1);
        }
      }
    }
  }

  cv::Matx33d to_second_;
  cv::Size rgb_size_;
  cv::Size second_size_;
  Lens rgb_lens_;
  Lens second_lens_;
  cv::Mat_<cv::Point2f> map_;  // The position in the second image of each pixel of the warp.
  cv::Size mapped_size_;
};
