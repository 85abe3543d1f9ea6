// One update's rates, as `adam_rates` in driver.py makes them.
#pragma once

namespace {

// Adam's bias corrections are folded into the first two.
struct Rates {
  float step, epsilon, decay;
};

}  // namespace
