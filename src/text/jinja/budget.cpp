#include "text/jinja/budget.h"

namespace scoria::jinja {

void Budget::refuse_steps() const {
  fault("it takes more than the limit of {} steps", limits_.steps);
}

void Reservation::grow(size_t bytes) {
  if (budget_ == nullptr) return;
  if (bytes > budget_->limits_.memory_bytes - budget_->memory_bytes_) {
    fault("it needs more than the limit of {} bytes of memory", budget_->limits_.memory_bytes);
  }
  budget_->memory_bytes_ += bytes;
  bytes_ += bytes;
}

void Reservation::grow_text(size_t size, size_t bytes) {
  if (budget_ == nullptr) return;
  if (bytes > budget_->limits_.text_bytes - size) {
    fault("it writes more than the limit of {} bytes of text", budget_->limits_.text_bytes);
  }
  Budget::spend_on_bytes(bytes);
  grow(bytes);
}

}  // namespace scoria::jinja
