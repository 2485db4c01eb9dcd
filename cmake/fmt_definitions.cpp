// Compiles fmt's non-inline functions into gpualloc's static library, from the installed headers.
// The explicit instantiations are those that <fmt/format.h> declares but does not define.
#include <fmt/format-inl.h>

#include <locale>

FMT_BEGIN_NAMESPACE

#if FMT_VERSION < 120000
template detail::locale_ref::locale_ref(const std::locale&);
template std::locale detail::locale_ref::get<std::locale>() const;
template void detail::vformat_to(detail::buffer<char>&, string_view, format_args, detail::locale_ref);
#else
template std::locale locale_ref::get<std::locale>() const;
#endif

namespace detail {

template dragonbox::decimal_fp<float> dragonbox::to_decimal(float) noexcept;
template dragonbox::decimal_fp<double> dragonbox::to_decimal(double) noexcept;
template thousands_sep_result<char> thousands_sep_impl(locale_ref);
template char decimal_point_impl(locale_ref);

}  // namespace detail

FMT_END_NAMESPACE
