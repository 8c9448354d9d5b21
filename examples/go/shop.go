package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"
)

var errNotFound = errors.New("no such product")

type shop struct {
	redis   *redis.Client
	dbURL   string
	ttl     time.Duration
	flights singleflight.Group
}

func productKey(id int64) string { return fmt.Sprintf("product:%d", id) }
func lockKey(id int64) string    { return fmt.Sprintf("lock:%d", id) }

// look reads the cache. Its error is redis.Nil on a miss.
func (s *shop) look(ctx context.Context, id int64) ([]byte, error) {
	product, err := s.redis.Get(ctx, productKey(id)).Bytes()
	if err == nil && len(product) == 0 { // an absence, as nullCache stores it
		return nil, errNotFound
	}
	return product, err
}

// cacheAside looks in the cache, and on a miss queries and stores the product.
func (s *shop) cacheAside(ctx context.Context, id int64, ttl time.Duration) ([]byte, error) {
	if product, err := s.look(ctx, id); !errors.Is(err, redis.Nil) {
		return product, err
	}
	product, err := s.fetch(ctx, id)
	if err != nil {
		return nil, err
	}
	return product, s.redis.Set(ctx, productKey(id), product, ttl).Err()
}

// changed drops the cached copy.
func (s *shop) changed(ctx context.Context, id int64) ([]byte, error) {
	return nil, s.redis.Del(ctx, productKey(id)).Err()
}

// fetch asks the course's database, which answers over HTTP. Yours would run SQL here.
func (s *shop) fetch(ctx context.Context, id int64) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("%s/product/%d", s.dbURL, id), nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		return io.ReadAll(response.Body)
	case http.StatusNotFound:
		return nil, errNotFound
	default:
		return nil, fmt.Errorf("the query failed: %s", response.Status)
	}
}
